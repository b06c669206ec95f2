"""Which budgets apply to a request. No I/O."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from steptape.proxy.live.base import Limit
from steptape.proxy.settings import Budget, Settings
from steptape.proxy.values.meter import MEASURES, Meter
from steptape.proxy.values.session_state import SessionState, limit_of
from steptape.tracer.hashing import short_hash
from steptape.tracer.store.base import SpendScope

OWN_LIMIT = "this-run"
_NARROWEST_FIRST = ("turn", "session", "user", "key", "all")


class Spender(Struct, frozen=True, kw_only=True):
    session_id: str | None
    turn_index: int
    user_id: str | None
    key_hash: str | None
    at: float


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
        key = f"own:{spender.session_id}{state.generation}"
        scope = _with_strays(SpendScope(session_id=spender.session_id), state)
        meters.append(
            Meter(key=key, name=OWN_LIMIT, per="session", window=None, scope=scope, limit=own, blocks=True)
        )
    for number, budget in enumerate(budgets):
        if applies_to := _scope(budget, spender):
            meters.append(
                Meter(
                    key=_key(number, budget, applies_to, state),
                    name=budget.label,
                    per=budget.per,
                    window=budget.window,
                    scope=_with_strays(applies_to, state),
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


def _key(number: int, budget: Budget, scope: SpendScope, state: SessionState) -> str:
    """Stored refusals are filed under it, so its spelling must stay."""
    named = {
        "session_id": scope.session_id,
        "turn_index": scope.turn_index,
        "user_id": scope.user_id,
        "key_hash": scope.key_hash,
        "since": scope.since,
    }
    return short_hash(number, budget.label, named, scope.session_id and state.generation)


def _with_strays(scope: SpendScope, state: SessionState) -> SpendScope:
    is_whole_session = scope.session_id and scope.turn_index is None
    return replace(scope, other_sessions=state.strays) if state.strays and is_whole_session else scope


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
