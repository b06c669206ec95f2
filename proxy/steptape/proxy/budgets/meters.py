"""Which budgets apply to a request, and what to tell the user about each. No I/O."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from steptape.proxy.live.base import Limit
from steptape.proxy.sessions import SessionState, limit_of
from steptape.proxy.settings import Budget, Settings
from steptape.tracer.hashing import short_hash
from steptape.tracer.store.base import Spend, SpendScope

MEASURES = ("steps", "tokens", "cost_usd")
SETTING_OF = {"steps": "max_steps", "tokens": "max_total_tokens", "cost_usd": "max_cost_usd"}
_NARROWEST_FIRST = ("turn", "session", "user", "key", "all")


class Spender(Struct, frozen=True, kw_only=True):
    session_id: str | None
    turn_index: int
    user_id: str | None
    key_hash: str | None
    at: float


class Meter(Struct, frozen=True, kw_only=True):
    """One budget as it applies to one spender in one window."""

    key: str
    name: str
    per: str
    window: str | None
    scope: SpendScope
    limit: Limit
    blocks: bool
    alert_at: tuple[float, ...] = ()

    @property
    def cause(self) -> str:
        """What a stop is filed under. It changes with the limit and the window, and so lapses."""
        return short_hash(self.key, self.limit)

    def caps(self) -> Iterator[tuple[str, float]]:
        for measure in MEASURES:
            if (cap := getattr(self.limit, measure)) is not None:
                yield measure, cap

    def exceeded(self, *amounts: Spend) -> str | None:
        """The first measure by which these amounts together are over the limit."""
        over = (name for name, cap in self.caps() if sum(getattr(part, name) for part in amounts) > cap)
        return next(over, None)

    def figures(self, measure: str, used: Spend) -> str:
        whose = {
            "turn": "This turn",
            "session": "This session",
            "user": f"The user {self.scope.user_id}",
            "key": "This API key",
            "all": "All traffic",
        }[self.per]
        when = f" this {self.window}" if self.window else ""
        amount, cap = (
            describe(measure, getattr(used, measure)),
            describe(measure, getattr(self.limit, measure)),
        )
        unit = "" if measure == "cost_usd" else f" {measure}"
        return f"{whose} has used {amount} of {cap}{unit}{when} ({SETTING_OF[measure]})."

    def way_on(self, measure: str, session_id: str) -> str:
        if self.per in ("turn", "session"):
            flag = {"steps": "--max-steps", "tokens": "--max-total-tokens", "cost_usd": "--max-cost"}[measure]
            return f"To go on, raise it with: steptape limit {session_id} {flag} N"
        wait = f"wait for the next {self.window} (UTC) or " if self.window else ""
        return f"To go on, {wait}raise it in steptape.toml."


def describe(measure: str, amount: float) -> str:
    return f"${amount:.6f}".rstrip("0").rstrip(".") if measure == "cost_usd" else str(int(amount))


def configured_budgets(settings: Settings) -> list[Budget]:
    """Narrowest first, so that a request which its own session cannot afford holds nothing of others'."""
    budgets = list(settings.budgets)
    caps = (settings.max_steps, settings.max_total_tokens, settings.max_cost)
    if caps != (None, None, None):
        budgets.append(
            Budget(name="session-limit", max_steps=caps[0], max_total_tokens=caps[1], max_cost_usd=caps[2])
        )
    return sorted(budgets, key=lambda budget: _NARROWEST_FIRST.index(budget.per))


def meters_for(budgets: list[Budget], spender: Spender, state: SessionState) -> list[Meter]:
    meters = []
    own = _first_set(state.operator_limit, state.run_limit)
    if spender.session_id and own != Limit():
        key, scope = f"own:{spender.session_id}{state.generation}", SpendScope(session_id=spender.session_id)
        meters.append(
            Meter(key=key, name="this-run", per="session", window=None, scope=scope, limit=own, blocks=True)
        )
    for number, budget in enumerate(budgets):
        if applies_to := _scope(budget, spender):
            meters.append(
                Meter(
                    key=short_hash(
                        number, budget.label, applies_to, applies_to.session_id and state.generation
                    ),
                    name=budget.label,
                    per=budget.per,
                    window=budget.window,
                    scope=applies_to,
                    limit=_limit(budget, state),
                    blocks=budget.action == "block",
                    alert_at=tuple(budget.alert_at),
                )
            )
    return meters


def window_start(window: str, at: float) -> float:
    """Calendar windows are in UTC, and a week starts on Monday."""
    hour = datetime.fromtimestamp(at, UTC).replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    starts = {"hour": hour, "day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}
    return starts[window].timestamp()


def _scope(budget: Budget, spender: Spender) -> SpendScope | None:
    since = window_start(budget.window, spender.at) if budget.window else None
    if budget.per == "all":
        return SpendScope(since=since)
    if budget.per == "key":
        return SpendScope(key_hash=spender.key_hash, since=since) if spender.key_hash else None
    if budget.per == "user":
        return SpendScope(user_id=spender.user_id, since=since) if spender.user_id else None
    turn = spender.turn_index if budget.per == "turn" else None
    return SpendScope(session_id=spender.session_id, turn_index=turn) if spender.session_id else None


def _limit(budget: Budget, state: SessionState) -> Limit:
    """An operator's limit replaces a session's and a turn's. So does a run's, unless an app token set it."""
    limit = limit_of(budget)
    if budget.action != "block" or budget.per not in ("turn", "session"):
        return limit
    run = state.run_limit if budget.per == "session" and state.owner is None else Limit()
    chosen = _first_set(state.operator_limit, run, limit)
    return Limit(*[None if getattr(limit, name) is None else getattr(chosen, name) for name in MEASURES])


def _first_set(*limits: Limit) -> Limit:
    steps = tokens = cost = None
    for limit in reversed(limits):
        steps = steps if limit.steps is None else limit.steps
        tokens = tokens if limit.tokens is None else limit.tokens
        cost = cost if limit.cost_usd is None else limit.cost_usd
    return Limit(steps, tokens, cost)
