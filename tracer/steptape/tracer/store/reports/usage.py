"""Cost, tokens, errors and latency, over time and by model, agent, user, tag or prompt version."""

from collections.abc import Sequence

from msgspec import Struct

from steptape.tracer.store.base import Store
from steptape.tracer.store.database import placeholders
from steptape.tracer.store.reports.fetching import Period, fetch
from steptape.tracer.store.reports.groups import GROUPS

MAX_GROUPS = 50

_LATENCY = "CASE WHEN kind = 'model' AND status = 'ok' THEN latency_ms END"
_FIGURES = """
count(*) AS calls, count(*) FILTER (WHERE status = 'error') AS errors, sum(cost_usd) AS cost_usd,
sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
sum(cache_read_tokens)::BIGINT AS cache_read_tokens, bool_or(usage_estimated) AS estimated,
count(*) FILTER (WHERE status = 'ok' AND cost_usd IS NULL) AS unpriced
"""
_PERCENTILES = f"percentile_cont(ARRAY[0.5, 0.95, 0.99]) WITHIN GROUP (ORDER BY {_LATENCY}) AS latency_ms"
# Replayed and refused calls reached no provider. Other requests count when they used tokens.
_COUNTED = """
NOT s.replayed AND s.status <> 'refused' AND s.experiment IS NULL
    AND (s.kind = 'model' OR s.input_tokens IS NOT NULL)
"""


class Figures(Struct, frozen=True):
    calls: int
    errors: int
    cost_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    estimated: bool | None
    unpriced: int
    latency_ms: tuple[float, float, float] | None = None
    """The 50th, 95th and 99th percentiles."""
    name: str | None = None
    """The group. "" is the steps that have none, and None is the rest or the whole."""
    bucket: int | None = None

    @property
    def tokens(self) -> int | None:
        return None if self.input_tokens is None else self.input_tokens + (self.output_tokens or 0)


class TagCost(Struct, frozen=True):
    tag: str
    calls: int
    cost_usd: float | None


class Unpriced(Struct, frozen=True):
    model: str
    calls: int
    tokens: int | None


def _counted(period: Period, grouping: str = "") -> str:
    joined = GROUPS[grouping][1] if grouping else ""
    return f"FROM internal.steps s {joined} WHERE {period.has_step()} AND {_COUNTED}"


def time_span(store: Store, period: Period) -> tuple[float, float] | None:
    [(first, last)] = store.select(f"SELECT min(started_at), max(started_at) {_counted(period)}").rows
    return None if first is None else (first, last)


def _bucket(buckets: range) -> str:
    return f"floor((started_at - {buckets.start:d}) / {buckets.step:d})::BIGINT"


def total(store: Store, period: Period) -> Figures:
    return fetch(store, Figures, f"SELECT {_FIGURES}, {_PERCENTILES} {_counted(period)}")[0]


def latency_over_time(store: Store, period: Period, buckets: range) -> dict[int, list[float]]:
    """The three percentiles of each bucket that has any, by its number."""
    sql = f"SELECT {_bucket(buckets)}, {_PERCENTILES} {_counted(period)} GROUP BY 1"
    return {number: values for number, values in store.select(sql).rows if values}


def by_group(store: Store, period: Period, grouping: str) -> list[Figures]:
    """The costliest groups."""
    sql = f"""
    SELECT coalesce({GROUPS[grouping][0]}, '') AS name, {_FIGURES}, {_PERCENTILES}
    {_counted(period, grouping)}
    GROUP BY 1 ORDER BY sum(cost_usd) DESC NULLS LAST, count(*) DESC, 1 LIMIT {MAX_GROUPS}
    """
    return fetch(store, Figures, sql)


def over_time(
    store: Store, period: Period, buckets: range, grouping: str, names: Sequence[str]
) -> list[Figures]:
    """For each bucket, by its number: each named group, and the rest together."""
    group = f"coalesce({GROUPS[grouping][0]}, '')"
    sql = f"""
    SELECT {_bucket(buckets)} AS bucket,
        CASE WHEN {group} IN ({placeholders(names)}) THEN {group} END AS name, {_FIGURES}
    {_counted(period, grouping)} GROUP BY 1, 2
    """
    return fetch(store, Figures, sql, names)


def cost_by_tag(store: Store, period: Period, limit: int) -> list[TagCost]:
    """The costliest. Steps are added up by their whole lists first, which are few."""
    sql = f"""
    SELECT tag, sum(calls)::BIGINT AS calls, sum(cost_usd) AS cost_usd FROM (
        SELECT unnest(tags) AS tag, calls, cost_usd FROM (
            SELECT tags, count(*) AS calls, sum(cost_usd) AS cost_usd
            {_counted(period)} AND tags IS NOT NULL GROUP BY tags
        ) lists
    ) tagged GROUP BY tag ORDER BY 3 DESC NULLS LAST, 2 DESC, 1 LIMIT {limit:d}
    """
    return fetch(store, TagCost, sql)


def costliest_sessions(store: Store, period: Period, limit: int) -> list[Figures]:
    """Each session's figures within the period, with its id as the name."""
    sql = f"""
    SELECT session_id AS name, {_FIGURES} {_counted(period)} AND session_id IN (
        SELECT session_id {_counted(period)} AND cost_usd > 0 GROUP BY 1
        HAVING bool_or(kind <> 'other') ORDER BY sum(cost_usd) DESC, 1 LIMIT {limit:d}
    ) GROUP BY 1 ORDER BY sum(cost_usd) DESC, 1
    """
    return fetch(store, Figures, sql)


def unpriced_models(store: Store, period: Period) -> list[Unpriced]:
    sql = f"""
    SELECT model, count(*) AS calls, sum(input_tokens + coalesce(output_tokens, 0))::BIGINT AS tokens
    {_counted(period)} AND status = 'ok' AND cost_usd IS NULL AND model IS NOT NULL
    GROUP BY model ORDER BY count(*) DESC, model LIMIT {MAX_GROUPS}
    """
    return fetch(store, Unpriced, sql)
