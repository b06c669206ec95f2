"""When two requests are the same request, and where they differ when they are not."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby, zip_longest
from typing import Any
from urllib.parse import parse_qsl, unquote

import re2
from msgspec import Struct

from steptape.tracer import jsontext
from steptape.tracer.conversation import Media, Opaque, Part, Reasoning, Request, Text, ToolCall, ToolResult
from steptape.tracer.errors import InputError, UnreadableError
from steptape.tracer.formats import registry
from steptape.tracer.formats.base import WireFormat
from steptape.tracer.variation import READY_MADE

Form = dict[str, Any]
"""A request as plain JSON values, without whatever cannot change its answer."""

_SHOWN_BEFORE, _SHOWN_AFTER = 60, 100
_VERSION = re.compile(r"^/v\d\w*(?=/)")  # one base URL has it, and another leaves it out
_EMPTY: tuple[Any, ...] = (None, "", [], {})
_SETS = frozenset(
    {"required", "enum", "type", "anyOf", "oneOf", "allOf"}
    | {"stop", "stop_sequences", "stopSequences", "include", "modalities", "allowedFunctionNames"}
)


class Ignore:
    """Text that may change from run to run: RE2 patterns, or names from `READY_MADE`."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self.patterns = tuple(dict.fromkeys(patterns))
        # Paths go first: one that holds a date or a UUID must be taken whole.
        ordered = sorted(self.patterns, key=lambda pattern: pattern.strip().lower() != "tmp-paths")
        self._compiled = [_compile(pattern) for pattern in ordered]

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def blank(self, value: Any) -> Any:
        """The value with the same mark in place of all ignored text."""
        return map_text(value, self._blank_text) if self else value

    def _blank_text(self, text: str) -> str:
        encoded = text.encode()  # re2 is several times quicker on bytes
        for pattern in self._compiled:
            encoded = pattern.sub(lambda match: b"\0" if match.group() else b"", encoded)
        return encoded.decode(errors="replace")


class Difference(Struct, frozen=True):
    """The first place where two requests differ. Values are excerpts, and None where one is absent."""

    path: str
    recorded: str | None
    received: str | None
    ignorable: bool = False
    """Both values are text, so that a pattern could cover the difference."""
    covered_by: tuple[str, ...] = ()
    """The ready-made patterns that would."""

    def describe(self) -> str:
        recorded, received = (
            jsontext.dumps(v) if v is not None else "nothing" for v in (self.recorded, self.received)
        )
        return f"at {self.path}: recorded {recorded}, received {received}"


def wire_for(method: str, path: str) -> WireFormat | None:
    return registry.for_request(method, route_of(path))


def read_request(wire: WireFormat | None, path: str, body: bytes) -> Request | None:
    """None for whatever is not a readable model call."""
    try:
        return wire.parse_request(route_of(path), jsontext.loads(body)) if wire else None
    except UnreadableError:
        return None


def request_form(method: str, path: str, body: bytes) -> Form:
    wire = wire_for(method, path)
    request = read_request(wire, path, body)
    return model_form(wire.name, path, request) if wire and request else raw_form(method, path, body)


def model_form(api: str, path: str, request: Request) -> Form:
    route, _, query = path.partition("?")
    return {
        "api": api,
        "model": request.model or route,
        # Gemini frames one stream in two ways, and a client reads only the one it asked for.
        "stream": dict(parse_qsl(query)).get("alt", True) if request.stream else False,
        "system": request.system,
        "tools": tools_form(request),
        "parameters": parameters_form(request),
        "continues": request.continues,
        "conversation": request.conversation,
        "messages": _messages_form(request),
    }


def answer_labels(request: Request) -> list[str]:
    """For each of `request.results`, what its form has under `answers`."""
    parts = [part for message in request.messages for part in message.parts]
    return [label for result, label in _answers(parts) if not result.by_provider]


def tools_form(request: Request) -> Form:
    return {
        tool.full_name: {"description": tool.description, "schema": _plain(tool.schema)}
        for tool in request.tools
    }


def parameters_form(request: Request) -> Form:
    extras = {"max_output_tokens": request.max_output_tokens, "background": request.background or None}
    given = request.parameters | extras
    return {name: _plain(value, name) for name, value in given.items() if value not in _EMPTY}


def raw_form(method: str, path: str, body: bytes) -> Form:
    """For what no wire format reads: embeddings, token counts, uploads, polls."""
    route, _, query = path.partition("?")
    return {
        "request": f"{method} {_VERSION.sub('', route)}",
        "query": [list(pair) for pair in sorted(parse_qsl(query))],
        "body": _raw_body(body),
    }


def key_of(form: Any) -> bytes:
    return hashlib.sha256(jsontext.encode_sorted(form)).digest()


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: map_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return value


def distance(recorded: Form, received: Form) -> float:
    """About how many fields and messages differ. Another kind of request is infinitely far."""
    if recorded.keys() != received.keys():
        return float("inf")
    fields = sum(recorded[name] != received[name] for name in recorded if name != "messages")
    pairs = zip_longest(recorded.get("messages", ()), received.get("messages", ()))
    # A message that one side lacks weighs more than a changed one, or the step before would tie.
    return fields + sum(1.5 if a is None or b is None else a != b for a, b in pairs)


def first_difference(
    recorded: Form, received: Form, ignore: Ignore, mask: Callable[[str], str] = str
) -> Difference | None:
    """Values go through `mask` while they are whole, since no pattern would know half a secret."""
    for path, a, b in _differences("", recorded, received):
        if not (isinstance(a, str) and isinstance(b, str)):
            return Difference(path, _excerpt(map_text(a, mask)), _excerpt(map_text(b, mask)))
        plain = plain_result if path.endswith("].result") else str
        if plain(ignore.blank(a)) != plain(ignore.blank(b)):
            return Difference(path, *excerpts(mask(a), mask(b), ignore), True, _covering(a, b, ignore))
    return None


def excerpts(a: str, b: str, ignore: Ignore) -> tuple[str | None, str | None]:
    """The stretch of each text where they part."""
    at_a, at_b = _parting(a, b, ignore)
    return _excerpt(a, at_a), _excerpt(b, at_b)


def route_of(path: str) -> str:
    return unquote(path.partition("?")[0])


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(READY_MADE.get(pattern.strip().lower(), pattern).encode(errors="replace"), options)
    except re2.error as error:
        raise InputError(
            f"cannot ignore {pattern!r}: it is not one of {', '.join(READY_MADE)}, "
            f"nor an RE2 pattern ({error.args[0].decode(errors='replace')})"
        ) from None


def _plain(value: Any, name: str = "") -> Any:
    """One spelling for each number, and one order for each list that stands for a set."""
    if isinstance(value, dict):
        return {key: _plain(item, key) for key, item in value.items()}
    if isinstance(value, list):
        items = [_plain(item) for item in value]
        return sorted(items, key=jsontext.encode_sorted) if name in _SETS else items
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _messages_form(request: Request) -> list[Form]:
    """Parallel tools end in any order, so the results between two replies are put in that of their calls."""
    parts = [part for message in request.messages for part in message.parts]
    answers = iter(_answers(parts))
    forms = []
    for _, group in groupby(request.messages, lambda message: message.role == "assistant"):
        messages = list(group)
        own = [next(answers) for message in messages for part in message.parts if type(part) is ToolResult]
        results = iter(sorted(own, key=lambda answer: (len(answer[1]), answer[1])))
        forms += [
            {
                "role": message.role,
                "name": None if message.results else message.name or None,
                "parts": [_part_form(part, results) for part in message.parts if part != Text("")],
            }
            for message in messages
        ]
    return forms


def _answers(parts: Sequence[Part]) -> list[tuple[ToolResult, str]]:
    """Clients invent random call ids, so a call that is in the request goes by its number there."""
    waiting: list[tuple[ToolCall, str]] = []
    numbers, answered, found = count(), {}, []
    for part in parts:
        if type(part) is ToolCall:
            waiting.append((part, f"call {next(numbers)}"))
        elif type(part) is ToolResult:
            key = part.call_id or part.name or ""
            if pair := next((pair for pair in waiting if _is_answer(part, pair[0])), None):
                waiting.remove(pair)
                answered[key] = pair[1]
            found.append((part, answered.get(key, key)))
    return found


def _is_answer(result: ToolResult, call: ToolCall) -> bool:
    return result.call_id == call.id if result.call_id and call.id else result.name in (None, call.name)


def _part_form(part: Part, results: Iterator[tuple[ToolResult, str]]) -> Form:
    if isinstance(part, Text):
        return {"text": part.text}
    if isinstance(part, Reasoning):
        return {"reasoning": part.text}
    if isinstance(part, Media):
        return {"media": media_label(part)}
    if isinstance(part, Opaque):
        return {part.kind: part.json}
    if isinstance(part, ToolCall):
        return {"call": part.full_name, "arguments": jsontext.canonical(part.arguments)}
    result, label = next(results)
    return {
        "answers": label,
        "result": result.text,
        "is_error": result.is_error,
        "media": [media_label(media) for media in result.media],
    }


def plain_result(text: str) -> str:
    """A result that is JSON, without its spacing, escapes and key order. It may have ignored text blanked."""
    return jsontext.canonical(text.replace("\0", "0")) if text.startswith(("{", "[")) else text


def media_label(media: Media) -> str:
    return f"{media.mime_type or 'file'} {media.reference or _digest((media.data or '').encode())}"


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()[:24]}"


def _raw_body(body: bytes) -> Any:
    if boundary := re.match(rb"--[^\r\n]{1,70}(?=\r\n)", body):  # random in each multipart upload
        return _digest(body.replace(boundary[0], b"--"))
    try:
        return jsontext.loads(body) if body else None
    except UnreadableError:
        return _digest(body)


def _differences(path: str, a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(a, dict) and isinstance(b, dict):
        for name in a | b:
            here = f"{path}.{name}" if path else name
            if name in a and name in b:
                yield from _differences(here, a[name], b[name])
            else:
                yield here, a.get(name), b.get(name)
    elif isinstance(a, list) and isinstance(b, list):
        for index, pair in enumerate(zip_longest(a, b)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif a != b or type(a) is not type(b):
        yield path, a, b


def _parting(a: str, b: str, ignore: Ignore) -> tuple[int, int]:
    """Where to look in each: the first differing character of the first line that really differs."""
    at_a = at_b = 0
    for line_a, line_b in zip(a.splitlines(keepends=True), b.splitlines(keepends=True), strict=False):
        if line_a != line_b and ignore.blank(line_a) != ignore.blank(line_b):
            column = next(index for index, (x, y) in enumerate(zip_longest(line_a, line_b)) if x != y)
            return at_a + column, at_b + column
        at_a, at_b = at_a + len(line_a), at_b + len(line_b)
    return at_a, at_b


def _excerpt(value: Any, at: int = 0) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else jsontext.dumps(value)
    start, end = max(at - _SHOWN_BEFORE, 0), at + _SHOWN_AFTER
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def _covering(a: str, b: str, ignore: Ignore) -> tuple[str, ...]:
    def covers(names: Sequence[str]) -> bool:
        wider = Ignore((*ignore.patterns, *names))
        return bool(wider.blank(a) == wider.blank(b))

    needed = list(READY_MADE)
    if not covers(needed):
        return ()
    for name in READY_MADE:
        if covers(fewer := [other for other in needed if other != name]):
            needed = fewer
    return tuple(needed)
