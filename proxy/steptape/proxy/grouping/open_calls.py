"""The model's recent calls, so that an MCP call or a decorated function finds the one that caused it.

Nothing on the wire carries the model's call id that far, so they are matched by name and arguments.
"""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from steptape.proxy.grouping.replies import Replies
from steptape.proxy.grouping.sender import Sender, scope_of
from steptape.proxy.live.base import KeyNamespace, LiveState
from steptape.proxy.values.placement import Link
from steptape.proxy.values.steps import Judged
from steptape.tracer import jsontext
from steptape.tracer.conversation import Request, ToolCall
from steptape.tracer.errors import UnreadableError

_OPEN_FOR_S = 3600
_REPORT_DELAY_S = 1
_LONGEST_FILED = 4096
_NAMESPACE_END = re.compile(r"__|[./:]")


class ToolRunQuery(Struct, frozen=True, kw_only=True):
    """A tool's run, which may answer a call of the model's."""

    kind: str
    sender: Sender
    server: str | None
    name: str
    arguments: Any
    started_at: float
    has_ended: bool
    """It is reported afterwards, so the model may have had the result already."""


class Joined(Struct, frozen=True):
    link: Link
    position: int
    approved: bool
    """A person has approved this very call."""
    in_replay: bool
    is_guess: bool


class _Filed(Struct, frozen=True, array_like=True):
    step_id: str
    position: int
    name: str
    arguments: str
    """Long ones are filed as a digest, and then match only exactly."""
    at: float
    """The earliest that the app can have seen it. Some start a tool before its reply's stream has ended."""
    in_replay: bool
    approved_with: str | None
    """If a person approved it, the defaults that the app had declared, as JSON text."""


_Closeness = tuple[bool, bool, float]


class _Waiting(Struct, frozen=True):
    closeness: _Closeness
    filed: _Filed
    link: Link
    is_taken: bool
    """A run has been joined to it already."""

    @property
    def session_id(self) -> str:
        return self.link.context.session_id

    @property
    def sender(self) -> tuple[str | None, str | None]:
        return self.link.past.pin if self.link.past else None, self.link.context.user_id


_FILED = KeyNamespace("open-calls", _Filed, _OPEN_FOR_S, capacity=5000)
_CLAIMED = KeyNamespace("joined-calls", bool, _OPEN_FOR_S, capacity=50_000, strict=True)


class OpenCalls:
    def __init__(self, live: LiveState, replies: Replies) -> None:
        self._replies = replies
        self._filed = live.stacks(_FILED, depth=512)
        self._claimed = live.table(_CLAIMED)

    async def add(self, judged: Judged, link: Link, sender: Sender) -> None:
        approved = {each.position for each in judged.judgement.calls if each.is_approved}
        parsed = judged.answered.parsed
        shown_at = parsed.started_at if parsed.request and parsed.request.stream else link.ended_at
        for position, call in enumerate(judged.calls):
            if not call.by_provider:
                defaults = _declared_defaults(parsed.request, call) if position in approved else None
                filed = _Filed(
                    link.step_id,
                    position,
                    call.full_name,
                    _bounded(call.arguments),
                    shown_at,
                    sender.is_replay,
                    defaults,
                )
                await self._filed.push(
                    [_key(scope, call.name) for scope in {sender.scope, scope_of(sender.owner, None)}], filed
                )

    async def claim(self, query: ToolRunQuery) -> Joined | None:
        """The best call, unless another session's fits as well. No other run of this kind will get it."""
        waiting = await self._waiting(query)
        for call in waiting:
            if call.is_taken:
                continue
            rivals = [other for other in waiting if _is_rival(other, call)]
            if not all(_may_guess(query, call, rival) for rival in rivals):
                return None
            filed = call.filed
            if await self._claimed.add(_claim_key(filed, query), True):
                approved = _is_approved(filed, query)
                return Joined(call.link, filed.position, approved, filed.in_replay, bool(rivals))
        return None

    async def _waiting(self, query: ToolRunQuery) -> list[_Waiting]:
        """The calls that the run could answer: the closest first, and the newest of those."""
        filed = await self._filed.items(_key(query.sender.scope, query.name))
        close = [(closeness, each) for each in filed if (closeness := _closeness(each, query))]
        close.sort(key=lambda pair: (pair[0], pair[1].at, -pair[1].position), reverse=True)
        taken = await self._claimed.get_many([_claim_key(each, query) for _, each in close]) if close else []
        answers = await self._replies.claims([each.step_id for _, each in close])
        # A run that is reported afterwards may have given the model its result already.
        since = query.started_at - _REPORT_DELAY_S if query.has_ended else math.inf
        return [
            _Waiting(closeness, each, link, bool(is_taken))
            for (closeness, each), is_taken, answer in zip(close, taken, answers, strict=True)
            if answer is None or answer.at >= (query.started_at if is_taken and query.has_ended else since)
            if (link := await self._replies.get(each.step_id))
            and not query.sender.is_another_user(link.context.user_id)
        ]


def _is_rival(other: _Waiting, call: _Waiting) -> bool:
    """A call that has had its run may get another, as a retry. That matters only across a wall."""
    if other.closeness[:2] != call.closeness[:2] or other.session_id == call.session_id:
        return False
    return not other.is_taken or (other.sender != call.sender and not call.filed.in_replay)


def _may_guess(query: ToolRunQuery, one: _Waiting, other: _Waiting) -> bool:
    """Only where no join is worse: a replay would run the tool for real, and an MCP call escape a stop."""
    in_replays = one.filed.in_replay and other.filed.in_replay
    return in_replays or (query.kind == "mcp" and one.sender == other.sender)


def _claim_key(filed: _Filed, query: ToolRunQuery) -> str:
    """By kind, since a decorated function may pass its call on to an MCP server."""
    return f"{filed.step_id}:{filed.position}:{query.kind}"


def _key(scope: str, name: str) -> str:
    """Clients put all sorts in front of a tool's name, but leave its end alone."""
    return f"{scope}/{_letters(name[-64:])[-2:]}"


@lru_cache(maxsize=1024)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _bounded(arguments: str) -> str:
    if len(arguments) <= _LONGEST_FILED:
        return arguments
    return hashlib.sha256(jsontext.canonical(arguments).encode()).hexdigest()


def _declared_defaults(request: Request | None, call: ToolCall) -> str:
    tools = request.tools if request else ()
    schema = next((tool.schema for tool in tools if tool.full_name == call.full_name), None)
    declared = schema.get("properties") if type(schema) is dict else None
    properties = declared.items() if type(declared) is dict else ()
    return jsontext.dumps({name: each.get("default") for name, each in properties if type(each) is dict})


def _closeness(filed: _Filed, query: ToolRunQuery) -> _Closeness | None:
    """None if the run cannot be of this call."""
    is_plain = _is_plain_name(filed.name, query)
    if filed.at < query.started_at - _OPEN_FOR_S or not (is_plain or _has_prefix(filed.name, query)):
        return None
    came_first = filed.at <= query.started_at
    try:
        asked = jsontext.loads(filed.arguments)
    except UnreadableError:  # a digest, or text that only the framework can read
        return (came_first, is_plain, 0) if _is_same_text(filed.arguments, query.arguments) else None
    wanted, given = set(_leaves(asked)), set(_leaves(query.arguments))
    return (came_first, is_plain, len(wanted) - len(given)) if wanted <= given else None


def _is_plain_name(called: str, query: ToolRunQuery) -> bool:
    """The tool's own name, or that with its server's in front."""
    name, server = _letters(query.name), _letters(query.server or "")
    return _letters(called) in (name, server + name, f"mcp{server}{name}")


def _has_prefix(called: str, query: ToolRunQuery) -> bool:
    """A client may know the server by another name."""
    name = _letters(query.name)
    is_mcp = called.startswith("mcp_") and _letters(called).endswith(name)
    return is_mcp or _letters(_NAMESPACE_END.split(called)[-1]) == name


def _is_same_text(filed: str, arguments: Any) -> bool:
    text = jsontext.canonical(jsontext.dumps(arguments))
    values = list(arguments.values()) if type(arguments) is dict else []
    return filed == hashlib.sha256(text.encode()).hexdigest() or [filed] == values


def _leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """As text and without nulls: frameworks turn "3" into 3.0, and add and drop what is optional."""
    if type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif value is not None:
        yield *path, str(value).removesuffix(".0")


def _is_approved(filed: _Filed, query: ToolRunQuery) -> bool:
    """Stricter than a match: the run may add nothing but defaults that the app had declared."""
    if filed.approved_with is None or not _is_plain_name(filed.name, query):
        return False
    try:
        asked = jsontext.loads(filed.arguments)
    except UnreadableError:
        return _is_same_text(filed.arguments, query.arguments)
    if type(asked) is not dict or type(query.arguments) is not dict:
        return False
    defaults = jsontext.loads(filed.approved_with)
    given, approved = (
        jsontext.canonical(jsontext.dumps(defaults | arguments)) for arguments in (query.arguments, asked)
    )
    return given == approved
