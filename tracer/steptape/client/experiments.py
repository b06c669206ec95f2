"""What `steptape experiment` and the server tell each other."""

from msgspec import Struct

from steptape.client.runs import Run

BATCH = 100
"""The most sessions that one request may name."""


class Subject(Struct, frozen=True, kw_only=True):
    """A recorded session, as an experiment finds it."""

    session: str
    error: str | None = None
    """Why it cannot be tried. The rest is then unset."""
    before: Run | None = None
    step_index: int = 0
    step_id: str | None = None
    """If only this step is sent again."""
    upstream: str = ""
    estimate_usd: float | None = None
    """For one try."""
    is_a_try: bool = False
    """An earlier experiment made it."""


class Tried(Struct, frozen=True, kw_only=True):
    """One try: a re-run or a fork that has ended."""

    after: Run | None = None
    step_id: str | None = None
    error: str | None = None
    retry_after_s: float | None = None
    """The provider asked for fewer requests. It is 0 if it did not say for how long."""
    is_over_budget: bool = False
