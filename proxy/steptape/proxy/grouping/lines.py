"""What one step of an agent hands on to the next. The store keeps it, so a new field needs a default."""

from msgspec import Struct

from steptape.tracer.loops import Streaks
from steptape.tracer.records import ResultRecord
from steptape.tracer.sizes import Sizes


class Line(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An agent's line of conversation, as of one step."""

    session_id: str
    agent_id: str
    agent: str
    turn_index: int
    query: str | None = None
    parent_step_id: str | None = None
    user_id: str | None = None
    skill: str | None = None
    system_hash: int = 0
    tools_hash: int = 0
    openings: tuple[int, ...] = ()
    """Fingerprints of the first request of the session, and of this agent."""
    guessed: bool = False
    """It joined its session by an inferred link, so a user may have detached it."""
    streaks: Streaks = Streaks()


class OpenCall(Struct, frozen=True, gc=False, array_like=True):
    position: int
    id: str | None
    name: str
    signature: int
    inferred: bool
    hands_to: str | None = None


class HostedCall(Struct, frozen=True, gc=False, array_like=True):
    """A call that the provider runs, whose result may come in a later reply, as after `pause_turn`."""

    step_id: str
    position: int
    id: str | None


class Link(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A reply that a later request may continue."""

    step_id: str
    line: Line
    ended_at: float
    calls: tuple[OpenCall, ...] = ()
    hosted: tuple[HostedCall, ...] = ()
    """Those of this turn that have no result yet."""
    sizes: Sizes = Sizes()
    """Of the request and the reply together."""
    tokens: int = 0
    step_index: int | None = None


class Place(Struct, frozen=True, kw_only=True):
    """Where a request belongs, and why."""

    line: Line
    previous: Link | None = None
    linked_by: str | None = None
    inferred: bool = False
    new_input: str | None = None
    results: tuple[ResultRecord, ...] = ()
    step_index: int | None = None
    """Set ahead only for a retry."""
    starts_session: bool = False

    @property
    def session_id(self) -> str:
        return self.line.session_id
