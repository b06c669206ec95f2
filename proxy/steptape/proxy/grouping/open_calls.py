"""The model's recent calls, so that an MCP call or a decorated function finds the one that caused it.

Nothing on the wire carries the model's call id that far, so they are matched by name and arguments.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from steptape.proxy.grouping.lines import Link
from steptape.proxy.grouping.replies import Replies
from steptape.proxy.live.base import LiveState, Space
from steptape.proxy.relay.step import Step
from steptape.tracer import jsontext
from steptape.tracer.conversation import ToolCall
from steptape.tracer.errors import UnreadableError

_OPEN_FOR_S = 3600
_LATE_REPORT_S = 60
_LONGEST_FILED = 4096
_NAMESPACE_END = re.compile(r"__|[./:]")


class Sought(Struct, frozen=True, kw_only=True):
    """A tool's run, which may answer a call of the model's."""

    kind: str
    scope: str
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
    """Another session has made the same call."""


class _Filed(Struct, frozen=True, array_like=True):
    step_id: str
    position: int
    name: str
    arguments: str
    """Long ones are filed as a digest, and then match only exactly."""
    at: float
    in_replay: bool
    approved_with: str | None
    """If a person approved it, the defaults that the app had declared, as JSON text."""


_FILED = Space("open-calls", _Filed, _OPEN_FOR_S, capacity=5000)
_CLAIMED = Space("joined-calls", bool, _OPEN_FOR_S, capacity=50_000, strict=True)


def scope_of(owner: str | None, pin: str | None) -> str:
    return f"{owner or ''}/{pin or ''}"


class OpenCalls:
    def __init__(self, live: LiveState, replies: Replies) -> None:
        self._replies = replies
        self._filed = live.stacks(_FILED, depth=512)
        self._claimed = live.table(_CLAIMED)

    async def file(self, step: Step, calls: Sequence[ToolCall]) -> None:
        owner = step.inbound.caller.owner
        scopes = {scope_of(owner, None), scope_of(owner, step.pin)}
        for position, call in enumerate(calls):
            if not call.by_provider:
                approved_with = _declared_defaults(step, call) if call in step.approved else None
                filed = _Filed(
                    step.id,
                    position,
                    call.full_name,
                    _bounded(call.arguments),
                    step.ended_at,
                    step.inbound.is_replay,
                    approved_with,
                )
                await self._filed.push([_key(scope, call.name) for scope in scopes], filed)

    async def claim(self, sought: Sought) -> Joined | None:
        """The call that fits best, and the newest of those. No other run of this kind will get it."""
        ranked = [
            (closeness, filed)
            for filed in await self._filed.items(_key(sought.scope, sought.name))
            if (closeness := _closeness(filed, sought))
        ]
        ranked.sort(key=lambda pair: (pair[0], pair[1].at, -pair[1].position), reverse=True)
        for number, (closeness, filed) in enumerate(ranked):
            link = await self._open_link(filed, sought)
            if link and await self._claimed.add(_claim_key(filed, sought), True):
                rivals = [other for rank, other in ranked[number + 1 : number + 4] if rank == closeness]
                is_guess = await self._any_elsewhere(rivals, link, sought)
                return Joined(link, filed.position, _is_approved(filed, sought), filed.in_replay, is_guess)
        return None

    async def _open_link(self, filed: _Filed, sought: Sought) -> Link | None:
        if await self._claimed.get(_claim_key(filed, sought)):
            return None
        may_be_answered = sought.has_ended and sought.started_at - filed.at < _LATE_REPORT_S
        if not may_be_answered and await self._replies.first_claim(filed.step_id) is not None:
            return None
        return await self._replies.get(filed.step_id)

    async def _any_elsewhere(self, rivals: Sequence[_Filed], link: Link, sought: Sought) -> bool:
        others = [await self._open_link(rival, sought) for rival in rivals]
        return any(other and other.line.session_id != link.line.session_id for other in others)


def _claim_key(filed: _Filed, sought: Sought) -> str:
    """By kind, since a decorated function may pass its call on to an MCP server."""
    return f"{filed.step_id}:{filed.position}:{sought.kind}"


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


def _declared_defaults(step: Step, call: ToolCall) -> str:
    tools = step.request.tools if step.request else ()
    schema = next((tool.schema for tool in tools if tool.full_name == call.full_name), None)
    declared = schema.get("properties") if type(schema) is dict else None
    properties = declared.items() if type(declared) is dict else ()
    return jsontext.dumps({name: each.get("default") for name, each in properties if type(each) is dict})


def _closeness(filed: _Filed, sought: Sought) -> tuple[bool, bool, float] | None:
    """None if the run cannot be of this call."""
    is_plain = _is_plain_name(filed.name, sought)
    if filed.at < sought.started_at - _OPEN_FOR_S or not (is_plain or _has_prefix(filed.name, sought)):
        return None
    came_first = filed.at <= sought.started_at
    try:
        asked = jsontext.loads(filed.arguments)
    except UnreadableError:  # a digest, or text that only the framework can read
        return (came_first, is_plain, 0) if _is_same_text(filed.arguments, sought.arguments) else None
    wanted, given = set(_leaves(asked)), set(_leaves(sought.arguments))
    return (came_first, is_plain, len(wanted) - len(given)) if wanted <= given else None


def _is_plain_name(called: str, sought: Sought) -> bool:
    """The tool's own name, or that with its server's in front."""
    name, server = _letters(sought.name), _letters(sought.server or "")
    return _letters(called) in (name, server + name, f"mcp{server}{name}")


def _has_prefix(called: str, sought: Sought) -> bool:
    """A client may know the server by another name."""
    name = _letters(sought.name)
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


def _is_approved(filed: _Filed, sought: Sought) -> bool:
    """Stricter than a match: the run may add nothing but defaults that the app had declared."""
    if filed.approved_with is None or not _is_plain_name(filed.name, sought):
        return False
    try:
        asked = jsontext.loads(filed.arguments)
    except UnreadableError:
        return _is_same_text(filed.arguments, sought.arguments)
    if type(asked) is not dict or type(sought.arguments) is not dict:
        return False
    defaults = jsontext.loads(filed.approved_with)
    given, approved = (
        jsontext.canonical(jsontext.dumps(defaults | arguments)) for arguments in (sought.arguments, asked)
    )
    return given == approved
