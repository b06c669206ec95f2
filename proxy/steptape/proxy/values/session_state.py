"""A session's limits and stops, and the one table of the ways in which they change."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.live.base import Limit
from steptape.proxy.settings import Caps

_REFUSALS_KEPT = 16


class SessionState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The store keeps it, so a new field needs a default."""

    owner: str | None = None
    run_limit: Limit = Limit()
    """From `steptape run`."""
    operator_limit: Limit = Limit()
    stopped_by: str | None = None
    refusals: dict[str, str] = msgspec.field(default_factory=dict, name="stops")
    """Those that stick, by what caused them."""
    upstreams: dict[str, str] = {}
    is_replay: bool = False
    generation: str = ""
    """A part of the keys of its counters. A new one makes them start again from the records."""
    edition: int = 0
    """Goes up whenever something is lifted, so that an older copy of the state cannot bring it back."""

    @property
    def is_stopped(self) -> bool:
        return bool(self.stopped_by or self.refusals)

    @property
    def is_restricted(self) -> bool:
        has_limit = not self.run_limit == self.operator_limit == Limit()
        return self.is_stopped or has_limit or self.is_replay or bool(self.upstreams)


RESTRICTING_FIELDS = (b'"stopped_by":', b'"stops":', b'_limit":', b'"upstreams":', b'"is_replay":')
"""The JSON of a restricted state has one of these."""


class Stop(Struct, frozen=True):
    by: str


class Refuse(Struct, frozen=True):
    cause: str
    message: str


class SetLimits(Struct, frozen=True):
    caps: Caps


class Recount(Struct, frozen=True):
    """Steps have left the session, so what they used up is free again."""

    generation: str


class Delete(Struct, frozen=True):
    generation: str


Event = Stop | Refuse | SetLimits | Recount | Delete


def _with_refusals(state: SessionState, refusals: dict[str, str]) -> SessionState:
    return replace(state, refusals=dict([*(state.refusals | refusals).items()][-_REFUSALS_KEPT:]))


def _with_limits(state: SessionState, event: SetLimits) -> SessionState:
    limit = limit_of(event.caps, state.operator_limit)
    return replace(state, operator_limit=limit, stopped_by=None, refusals={})


_TRANSITIONS: dict[type[Event], tuple[bool, Callable[[SessionState, Any], SessionState]]] = {
    # event: (whether it lifts anything, the next state)
    Stop: (False, lambda state, event: replace(state, stopped_by=event.by)),
    Refuse: (False, lambda state, event: _with_refusals(state, {event.cause: event.message})),
    SetLimits: (True, _with_limits),
    Recount: (True, lambda state, event: replace(state, generation=event.generation, refusals={})),
    Delete: (True, lambda state, event: SessionState(generation=event.generation)),
}


def apply(state: SessionState, event: Event, now: float) -> SessionState:
    """An edition follows the clock, so that one made from an outdated copy is still the newer."""
    lifts, change = _TRANSITIONS[type(event)]
    edition = max(state.edition + 1, int(now * 1000)) if lifts else max(state.edition, 1)
    return replace(change(state, event), edition=edition)


def merge(one: SessionState | None, other: SessionState) -> SessionState:
    """Two copies as one, whichever came first. Within an edition stops are only added, so both sets hold."""
    if one is None or one == other:
        return other
    older, newer = (one, other) if one.edition <= other.edition else (other, one)
    if older.generation == newer.generation:
        newer = replace(newer, owner=newer.owner or older.owner)
    if older.edition < newer.edition:
        return newer
    if not newer.is_restricted:
        return replace(older, owner=newer.owner)
    return _with_refusals(replace(newer, stopped_by=newer.stopped_by or older.stopped_by), older.refusals)


def from_facts(values: Sequence[bytes]) -> SessionState | None:
    """Of the states with no edition, as store version 1 has them, only the last holds."""
    states = [msgspec.json.decode(value, type=SessionState) for value in values]
    current = [state for state in states if not state.edition][-1:] + [
        each for each in states if each.edition
    ]
    return reduce(merge, current) if current else None


def limit_of(caps: Caps | None, otherwise: Limit = Limit()) -> Limit:  # noqa: B008 - frozen
    if caps is None:
        return otherwise
    return Limit(
        otherwise.steps if caps.max_steps is None else caps.max_steps,
        otherwise.tokens if caps.max_total_tokens is None else caps.max_total_tokens,
        otherwise.cost_usd if caps.max_cost_usd is None else caps.max_cost_usd,
    )
