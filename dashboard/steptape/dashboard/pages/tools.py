"""Calls, errors, latency and result size for each tool, MCP server and skill, and the calls themselves."""

from collections.abc import Callable, Mapping

from steptape.dashboard import units
from steptape.dashboard.components import (
    GAP,
    PAGE_SIZE,
    Column,
    badge,
    bar,
    card,
    choice,
    empty,
    estimate,
    moment,
    page_frame,
    pager,
    period_choice,
    status_badge,
    table,
    tabs,
)
from steptape.dashboard.context import Page, PageContext
from steptape.dashboard.markup import Child, Node, address, el
from steptape.tracer.store.reports import tools
from steptape.tracer.store.reports.tools import CallRow, SkillTotals, ToolTotals

TABS = {"tool": "Tools", "server": "MCP servers", "skill": "Skills"}
NOTHING = {
    "tool": ("No tool calls", "They appear here once a model asks for a tool. Try a longer period."),
    "server": ("No MCP calls", "Reach a server through /mcp/NAME, or wrap it with steptape mcp."),
    "skill": ("No skill calls", "They appear here once a model loads a skill through a tool."),
}
SORTS: Mapping[str, Callable[[ToolTotals], float]] = {
    "calls": lambda row: row.calls,
    "errors": lambda row: row.errors / row.calls,
    "denied": lambda row: row.denied,
    "median": lambda row: row.median_ms or 0,
    "p95": lambda row: row.p95_ms or 0,
    "size": lambda row: row.mean_size or 0,
    "largest": lambda row: row.largest_size or 0,
}


def page(context: PageContext) -> Page:
    grouping = context.one_of("by", TABS, "tool")
    if name := context.parameters.get("name"):
        return _calls_page(context, grouping, name)
    rows = tools.tool_totals(context.store, context.since, grouping)
    content = _totals(context, grouping, rows) if rows else empty("tool", *NOTHING[grouping])
    skills = _skill_costs(context) if grouping == "skill" else None
    listed = el("div.card", tabs("by", TABS, grouping), content)
    subtitle = "What models called, how it went and how much came back. Choose a row for its calls."
    return Page(
        "Tools", page_frame("Tools", subtitle, listed, skills, controls=period_choice()), refresh_s=10
    )


def _totals(context: PageContext, grouping: str, rows: list[ToolTotals]) -> Node:
    sort, descending = context.one_of("sort", SORTS, "calls"), context.text("order") != "asc"
    most = max(row.calls for row in rows)

    def calls(row: ToolTotals) -> str:
        return address("tools", by=grouping, name=row.name, period=context.text("period"))

    def name(row: ToolTotals) -> Node:
        source = badge(row.source, "accent") if grouping == "tool" and row.source != "app" else None
        return el("div.row", el("Link.mono.cut", el("b", row.name), to=calls(row)), source)

    def alarming(text: str, number: int) -> Node:
        return el("span.toned.bad" if number else "span.faint", text)

    columns: list[Column[ToolTotals]] = [
        Column("Name", name, "fill"),
        Column("", lambda row: bar(row.calls / most)),
        Column("Calls", lambda row: units.count(row.calls), "number", "calls"),
        Column(
            "Error rate",
            lambda row: alarming(units.percent(row.errors, row.calls), row.errors),
            "number",
            "errors",
        ),
        Column("Denied", lambda row: alarming(units.count(row.denied), row.denied), "number", "denied"),
        Column("Median time", lambda row: _latency(row.median_ms, row.exact), "number", "median"),
        Column("p95 time", lambda row: _latency(row.p95_ms, row.exact), "number", "p95"),
        Column("Mean result", lambda row: units.size(row.mean_size), "number", "size"),
        Column("Largest result", lambda row: units.size(row.largest_size), "number", "largest"),
    ]
    return table(
        columns, sorted(rows, key=SORTS[sort], reverse=descending), link=calls, order=(sort, descending)
    )


def _latency(milliseconds: float | None, exact: bool | None) -> Child:
    return estimate(units.duration(milliseconds), GAP, milliseconds is not None and not exact)


def _skill_costs(context: PageContext) -> Node | None:
    def sessions(row: SkillTotals) -> str:
        return address(skill=row.skill, period=context.text("period"))

    columns: list[Column[SkillTotals]] = [
        Column("Skill", lambda row: el("Link.mono", el("b", row.skill), to=sessions(row)), "fill"),
        Column("Sessions", lambda row: units.count(row.sessions), "number"),
        Column("Turns", lambda row: units.count(row.turns), "number"),
        Column("Steps", lambda row: units.count(row.steps), "number"),
        Column("Tokens", lambda row: units.count(row.tokens), "number"),
        Column("Cost", lambda row: units.money(row.cost_usd), "number"),
    ]
    rows = tools.skill_totals(context.store, context.since)
    return card("Turns in which a skill was active", table(columns, rows, link=sessions)) if rows else None


def _calls_page(context: PageContext, grouping: str, name: str) -> Page:
    status, offset = context.one_of("status", tools.CALL_STATUSES), (context.page_number - 1) * PAGE_SIZE
    rows, total = tools.find_calls(context.store, context.since, grouping, name, status, offset, PAGE_SIZE)
    nothing = empty("search", "No call matches", "Try another status or a longer period.")
    content = [_calls(rows), pager(context.page_number, total)] if rows else nothing
    back = el("Link", TABS[grouping], to=address("tools", by=grouping, period=context.text("period")))
    controls = [choice("status", "Status", tools.CALL_STATUSES), period_choice()]
    title = units.shorten(name, 60)
    return Page(
        title, page_frame(title, [back, " / calls"], el("div.card", content), controls=controls), refresh_s=5
    )


def _calls(rows: list[CallRow]) -> Node:
    def step(row: CallRow) -> str:
        return address("sessions", row.session_id, step=row.step_id)

    columns: list[Column[CallRow]] = [
        Column("Time", lambda row: el("Link.muted", moment(row.started_at), to=step(row))),
        Column("Tool", lambda row: el("code", row.tool_name), "short"),
        Column("Status", lambda row: status_badge(row.status)),
        Column("Arguments", lambda row: el("code", row.tool_args), "half"),
        Column("Result", lambda row: el("code.muted", row.tool_result), "half"),
        Column("Time taken", lambda row: _latency(row.latency_ms, row.latency_exact), "number"),
    ]
    return table(columns, rows, key=lambda row: f"{row.step_id}-{row.position}", link=step)
