"""Reading JSON values of unknown shape, in the ways that all formats share."""

import json
import math
from collections.abc import Callable, Container, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from steptape.tracer.conversation import Media, Opaque, Part, Text, Tool, ToolResult, Usage
from steptape.tracer.errors import UnreadableError
from steptape.tracer.formats.base import Document
from steptape.tracer.jsontext import dumps, encode_sorted

P = ParamSpec("P")
T = TypeVar("T")

MISSHAPEN = (UnreadableError, AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What reading a document raises when a value is not of the type that its format gives it."""

_MAX_COUNT = 2**31 - 1
_NOT_CONTENT = frozenset({"cache_control", "prompt_cache_breakpoint", "id", "status"})
_NOT_SETTINGS = frozenset(
    {"type", "name", "cache_control", "authorization", "authorization_token", "headers"}
)


def shaped_as(what: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Report a misshapen document as an UnreadableError, so that the code inside can trust its shape."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except MISSHAPEN as error:
                raise UnreadableError(f"the body is not {what}: {error}") from error

        return checked

    return decorate


def string(value: Any) -> str:
    """Text that must be text if it is there at all."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise UnreadableError(f"expected a string, found {type(value).__name__}")


def array(value: Any) -> list[Any]:
    """A list that must be a list if it is there at all."""
    if type(value) is list:
        return value
    if value is None or value == "":
        return []
    raise UnreadableError(f"expected an array, found {type(value).__name__}")


def required(document: Any, key: str) -> Any:
    if type(document) is not dict or type(document.get(key)) not in (list, dict):
        raise UnreadableError(f"it has no list of `{key}`")
    return document[key]


def label(value: Any) -> str | None:
    """An id or a name. Providers write a missing one as null, as "" or not at all."""
    return value if value and type(value) is str else None


def mapping(value: Any) -> Document:
    return value if type(value) is dict else {}


def count(value: Any) -> int | None:
    """A number of tokens. One that cannot be true is unknown, so that it never credits a budget."""
    if value is None:
        return None
    if type(value) is int:
        return value if 0 <= value <= _MAX_COUNT else None
    return int(value) if type(value) is float and 0 <= value <= _MAX_COUNT else None


def total(*values: Any) -> int | None:
    counts = [number for value in values if (number := count(value)) is not None]
    return sum(counts) if counts else None


def known(usage: Usage) -> Usage | None:
    return None if usage.input_tokens is None and usage.output_tokens is None else usage


def json_text(value: Any) -> str:
    """Text as it is, nothing as "", and any other value as JSON."""
    if type(value) is str:
        return value
    return "" if value is None else dumps(value)


def arguments(value: Any) -> str:
    return (value if type(value) is str else json_text(value)) or "{}"


def without(document: Document, keys: Container[str]) -> Document:
    """The other fields, less those that say nothing."""
    return {
        key: value for key, value in document.items() if key not in keys and value not in (None, "", [], {})
    }


def opaque(kind: Any, block: Document) -> Opaque:
    content = without(block, _NOT_CONTENT)
    return Opaque(label(kind) or "unknown", _sorted_json(content if len(content) > 1 else block))


def built_in_tool(name: str, spec: Document, *, by_provider: bool, namespace: str | None = None) -> Tool:
    """A tool that the provider defines. Its settings, less any credential, stand as its description."""
    settings = without(spec, _NOT_SETTINGS)
    return Tool(name, _sorted_json(settings) if settings else "", None, namespace, by_provider)


def _sorted_json(value: Any) -> str:
    try:
        return encode_sorted(value).decode()
    except TypeError:  # it holds a repeated key
        return dumps(value)


def inline_media(mime_type: Any, data: Any) -> Media:
    standard = string(data).replace("-", "+").replace("_", "/")
    return Media(label(mime_type), standard + "=" * (-len(standard) % 4))


def linked_media(url: Any, mime_type: Any = None) -> Media:
    """Media named by a URL or file id, or held in a `data:` URL."""
    url = string(url)
    if url.startswith("data:"):
        head, found, data = url.partition(";base64,")
        if found:
            return inline_media(head[5:].partition(";")[0], data)
    return Media(label(mime_type), reference=url or None)


def tool_result(
    call_id: Any, name: Any, content: Iterable[Part], is_error: bool = False, by_provider: bool = False
) -> ToolResult:
    texts, media = [], []
    for part in content:
        if type(part) is Media:
            media.append(part)
        elif type(part) is Text:
            texts.append(part.text)
        elif type(part) is Opaque:
            texts.append(part.json)
    return ToolResult(label(call_id), label(name), "\n".join(texts), is_error, tuple(media), by_provider)


def with_text(content: Any, text: str, text_type: str, media_types: Container[str]) -> Any:
    """A result's content with new text. Its media stay, and so does a cache breakpoint on its text."""
    if type(content) is not list:
        return text
    block: Document = {"type": text_type, "text": text}
    media = []
    for old in map(mapping, content):
        if old.get("type") in media_types:
            media.append(old)
        elif "cache_control" in old:
            block["cache_control"] = old["cache_control"]
    return [block, *media] if text else media or ""


class _EarlierKey(str):
    """A key that its object repeats later. It equals no other, so a dict keeps both and writes both back."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def with_repeated_keys(data: bytes, parsed: Any) -> Any:
    """`parsed`, or if `data` repeats a key, a parse that keeps the repeat for a guard to find."""
    repeated = False

    def build(pairs: list[tuple[str, Any]]) -> Document:
        nonlocal repeated
        built = dict(pairs)
        if len(built) == len(pairs):
            return built
        repeated = True
        last = {key: position for position, (key, _) in enumerate(pairs)}
        return {key if last[key] == at else _EarlierKey(key): value for at, (key, value) in enumerate(pairs)}

    exact = json.loads(data, object_pairs_hook=build, parse_float=_finite, parse_constant=_finite)
    if not repeated:
        return parsed
    dumps(exact)  # raises on a lone surrogate, which no Reply may hold
    return exact


def _finite(text: str) -> float:
    """The app would see infinity or NaN where a guard sees null."""
    if not math.isfinite(number := float(text)):
        raise UnreadableError(f"{text[:20]} is not a JSON number")
    return number
