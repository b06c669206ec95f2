"""Calls whose arguments Vertex streams piece by piece, each piece at a JSON path."""

import re
from typing import Any

from steptape.tracer.errors import UnreadableError
from steptape.tracer.formats.base import Document
from steptape.tracer.formats.gemini.schema import camel
from steptape.tracer.formats.values import array, string, without

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]""")
_MAX_DEPTH = 100


def is_partial(call: Document) -> bool:
    return bool(call.get("willContinue") or call.get("partialArgs"))


def add_pieces(whole: Document, call: Document) -> None:
    """Add one part of a streamed call to the call so far."""
    if call.get("args"):
        whole["args"] = whole.get("args", {}) | call["args"]
    whole |= without(call, ("args", "partialArgs", "willContinue"))
    for piece in map(camel, array(call.get("partialArgs"))):
        _put(whole.setdefault("args", {}), _steps(string(piece["jsonPath"])), piece)


def _steps(path: str) -> list[Any]:
    found = list(_STEP.finditer(path))
    if "$" + "".join([step[0] for step in found]) != path or len(found) > _MAX_DEPTH:
        raise UnreadableError("an argument has a path that cannot be followed")
    return [int(step[2]) if step[2] else step[1] or step[3] or step[4] or "" for step in found]


def _put(holder: Any, steps: list[Any], piece: Document) -> None:
    step, *rest = steps
    if type(holder) is not (list if type(step) is int else dict):
        raise UnreadableError("two arguments have paths that disagree")
    if type(holder) is list and step == len(holder):
        holder.append(None)
    current = holder[step] if type(holder) is list else holder.get(step)
    if rest:
        holder[step] = ([] if type(rest[0]) is int else {}) if current is None else current
        _put(holder[step], rest, piece)
    elif "stringValue" in piece:
        holder[step] = string(current) + string(piece["stringValue"])
    elif piece.keys() & {"numberValue", "boolValue", "nullValue"}:
        holder[step] = piece.get("numberValue", piece.get("boolValue"))
