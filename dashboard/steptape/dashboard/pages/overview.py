"""Cost, tokens, cache hits, errors and latency over time."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from steptape.dashboard import figures, units
from steptape.dashboard.components import (
    NO_USAGE,
    Column,
    bar,
    card,
    command,
    empty,
    estimate,
    page_frame,
    period_choice,
    session_link,
    status_badge,
    table,
    tile,
)
from steptape.dashboard.context import Page, PageContext
from steptape.dashboard.figures import Series
from steptape.dashboard.markup import Child, Node, address, el
from steptape.dashboard.pages.sessions import session_cost
from steptape.tracer.jsontext import dumps
from steptape.tracer.store.reports import usage
from steptape.tracer.store.reports.sessions import SessionRow, session_rows
from steptape.tracer.store.reports.usage import Figures, Unpriced

MINUTE, HOUR, DAY = 60, 3600, 86400
BUCKET_SIZES = (1, 5, 15, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY)
MOST_BUCKETS = 62
FEWEST_BUCKETS = 12
COSTLIEST = 8
PERCENTILES = {"p50": "--text", "p95": "--warn", "p99": "--bad"}


def page(context: PageContext) -> Page:
    grouping = context.one_of("by", usage.GROUPINGS, "model")
    options = [("" if name == "model" else name, f"By {name}") for name in usage.GROUPINGS]
    controls = [el("Choice", name="by", label="Group by", options=options), period_choice()]
    span = usage.time_span(context.store, context.since)
    advice = "Choose a longer period, or send some traffic through Steptape."
    content = (
        _content(context, grouping, span)
        if span
        else el("div.card", empty("chart", "No model calls", advice))
    )
    subtitle = "Calls that reached a provider. Replayed and refused ones are left out."
    return Page("Overview", page_frame("Overview", subtitle, content, controls=controls), refresh_s=10)


def _content(context: PageContext, grouping: str, span: tuple[float, float]) -> Child:
    store, since = context.store, context.since
    buckets = _buckets(*((since, time.time()) if since else span), context.utc_offset_s)
    groups = usage.by_group(store, since, grouping)
    colours = {group.name or "": colour for group, colour in zip(groups, figures.PALETTE, strict=False)}
    total, latencies = usage.total(store, since), usage.latency_over_time(store, since, buckets)
    charts = _charts(
        buckets, colours, usage.over_time(store, since, buckets, grouping, list(colours)), latencies
    )
    others = {"others": figures.GREY} if len(groups) > len(colours) else {}
    costliest = session_rows(store, usage.costliest_sessions(store, since, COSTLIEST))
    return [
        _tiles(total),
        figures.legend({name or "none": colour for name, colour in colours.items()} | others),
        el("div.columns", charts),
        card(f"By {grouping}", _groups(context, grouping, groups, colours, total)),
        el("div.columns", _costliest(costliest), _unpriced(usage.unpriced_models(store, since))),
    ]


def _buckets(first: float, last: float, utc_offset_s: int) -> range:
    """Their starts. Days begin at the reader's midnight."""
    size = next((size for size in BUCKET_SIZES if (last - first) / size <= MOST_BUCKETS), BUCKET_SIZES[-1])
    start = min(int(first), int(last) - (FEWEST_BUCKETS - 1) * size)
    return range(start - (start + utc_offset_s) % size, int(last) + 1, size)


def _latency(row: Figures, rank: int) -> float | None:
    return row.latency_ms[rank] if row.latency_ms else None


def _tiles(total: Figures) -> Node:
    estimated = bool(total.estimated)
    tokens = f"{units.count(total.input_tokens)} in, {units.count(total.output_tokens)} out"
    slow = f"p95 {units.duration(_latency(total, 1))}, p99 {units.duration(_latency(total, 2))}"
    return el(
        "div.tiles",
        tile(
            "Cost",
            estimate(units.money(total.cost_usd), NO_USAGE, estimated),
            units.plural(total.calls, "call"),
        ),
        tile("Tokens", estimate(units.count(total.tokens), NO_USAGE, estimated), tokens),
        tile("Cache hits", units.percent(total.cache_read_tokens, total.input_tokens), "of input tokens"),
        tile("Errors", units.percent(total.errors, total.calls), units.plural(total.errors, "failed call")),
        tile("Median latency", units.duration(_latency(total, 0)), slow),
    )


def _charts(
    buckets: range, colours: dict[str, str], cells: Sequence[Figures], latencies: dict[int, list[float]]
) -> list[Node]:
    rows: defaultdict[str | None, list[Figures]] = defaultdict(list)
    for cell in cells:
        rows[cell.name].append(cell)

    def values(of: Sequence[Figures], value: Callable[[Figures], float | None]) -> list[float | None]:
        known = {row.bucket: value(row) for row in of}
        return [known.get(number) for number in range(len(buckets))]

    def grouped(
        title: str, value: Callable[[Figures], float | None], unit: figures.Unit, lines: bool = False
    ) -> Node:
        series = [
            Series(name or "none", values(rows[name], value), colour) for name, colour in colours.items()
        ]
        series += [Series("others", values(rows[None], value), figures.GREY)] if rows[None] else []
        return card(title, figures.over_time(title, buckets, series, unit, lines=lines))

    def seconds(rank: int) -> list[float | None]:
        return [latencies[at][rank] / 1000 if at in latencies else None for at in range(len(buckets))]

    percentiles = [Series(name, seconds(rank), PERCENTILES[name]) for rank, name in enumerate(PERCENTILES)]
    return [
        grouped("Cost", lambda row: row.cost_usd, "money"),
        grouped("Tokens", lambda row: row.tokens, "count"),
        grouped("Cache hits", _cache_share, "percent", lines=True),
        card(
            "Latency",
            figures.over_time("Latency", buckets, percentiles, "seconds", lines=True),
            aside=figures.legend(PERCENTILES),
        ),
        grouped("Calls", lambda row: row.calls, "count"),
        grouped("Errors", lambda row: row.errors, "count"),
    ]


def _cache_share(row: Figures) -> float | None:
    return (
        row.cache_read_tokens / row.input_tokens
        if row.cache_read_tokens is not None and row.input_tokens
        else None
    )


def _groups(
    context: PageContext, grouping: str, groups: list[Figures], colours: dict[str, str], total: Figures
) -> Node:
    def name(row: Figures) -> Node:
        swatch = figures.swatch(colours.get(row.name or "", figures.GREY))
        sessions = address(**{grouping: row.name, "period": context.text("period")})
        label = el("Link.cut", row.name, to=sessions) if row.name else el("span.faint", "none")
        return el("div.row", swatch, label)

    columns: list[Column[Figures]] = [
        Column(grouping.capitalize(), name, "fill"),
        Column("Calls", lambda row: units.count(row.calls), "number"),
        Column("Errors", lambda row: units.percent(row.errors, row.calls), "number"),
        Column("Input", lambda row: units.count(row.input_tokens), "number"),
        Column("Output", lambda row: units.count(row.output_tokens), "number"),
        Column("Cache hits", lambda row: units.percent(row.cache_read_tokens, row.input_tokens), "number"),
        Column("p50", lambda row: units.duration(_latency(row, 0)), "number"),
        Column("p95", lambda row: units.duration(_latency(row, 1)), "number"),
        Column("p99", lambda row: units.duration(_latency(row, 2)), "number"),
        Column(
            "Cost", lambda row: estimate(units.money(row.cost_usd), NO_USAGE, bool(row.estimated)), "number"
        ),
        Column("Share", lambda row: bar((row.cost_usd or 0) / (total.cost_usd or 1))),
    ]
    return table(columns, groups)


def _costliest(rows: list[SessionRow]) -> Node:
    columns: list[Column[SessionRow]] = [
        Column("Query", lambda row: session_link(row.id, row.title), "fill"),
        Column("Status", lambda row: status_badge(row.status)),
        Column("Steps", lambda row: units.count(row.steps), "number"),
        Column("Cost", session_cost, "number"),
    ]
    listed = table(columns, rows, link=lambda row: address("sessions", row.id))
    return card("Costliest sessions", listed if rows else el("p.body.muted", "No session has a known cost."))


def _unpriced(rows: list[Unpriced]) -> Node:
    if not rows:
        return card("Unpriced models", el("p.body.muted", "Every model in this period has a price."))
    columns: list[Column[Unpriced]] = [
        Column("Model", lambda row: row.model, "fill"),
        Column("Calls", lambda row: units.count(row.calls), "number"),
        Column("Tokens", lambda row: units.count(row.tokens), "number"),
    ]
    advice = el("p.muted", "These are missing from the costs. Give USD per million tokens in steptape.toml:")
    example = command(f"[prices.{dumps(rows[0].model)}]\ninput = 0.5\noutput = 1.5")
    return card("Unpriced models", el("div.body.stack", advice, example), table(columns, rows))
