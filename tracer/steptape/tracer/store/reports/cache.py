"""Cache losses: of one session's steps, and added up."""

from msgspec import Struct

from steptape.tracer.store.base import Store
from steptape.tracer.store.reports.fetching import Period, fetch
from steptape.tracer.store.reports.groups import GROUPS


class Loss(Struct, frozen=True):
    cause: str
    what: str
    advice: str
    tokens: int
    usd: float | None
    session_id: str
    step_id: str
    excerpt: str | None
    """These three are of the latest step that had it."""
    agent: str | None = None
    steps: int = 1


def losses(store: Store, period: Period, limit: int) -> list[Loss]:
    """By agent, cause and place, the costliest first."""
    agent, names = GROUPS["agent"]
    sql = f"""
    WITH totals AS (
        SELECT {agent} AS agent, cause, what, advice, count(*) AS steps, sum(lost_tokens)::BIGINT AS tokens,
            sum(lost_usd) AS usd, max(s.seq) AS seq
        FROM internal.cache_misses m JOIN internal.steps s ON s.seq = m.seq {names}
        WHERE {period.has_step()} AND {period.holds("m.started_at")}
        GROUP BY 1, 2, 3, 4 ORDER BY usd DESC NULLS LAST, tokens DESC, 1, 3 LIMIT {limit:d}
    )
    SELECT t.*, s.session_id, s.id AS step_id, m.excerpt FROM totals t
    JOIN internal.cache_misses m ON m.seq = t.seq JOIN internal.steps s ON s.seq = t.seq
    ORDER BY usd DESC NULLS LAST, tokens DESC, t.agent, t.what
    """
    return fetch(store, Loss, sql)


def of_session(store: Store, session_id: str) -> dict[str, Loss]:
    """By step."""
    sql = (
        "SELECT cause, what, advice, lost_tokens AS tokens, lost_usd AS usd, session_id, step_id, excerpt"
        " FROM cache_losses WHERE session_id = ?"
    )
    return {loss.step_id: loss for loss in fetch(store, Loss, sql, [session_id])}
