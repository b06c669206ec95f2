"""The read-only SQL console."""

import time
from typing import Any

from steptape.dashboard import units
from steptape.dashboard.components import (
    Column,
    card,
    empty,
    fold,
    icon,
    note,
    page_frame,
    session_link,
    table,
)
from steptape.dashboard.context import NEVER, Page, PageContext
from steptape.dashboard.markup import Child, Node, address, el
from steptape.tracer.errors import SteptapeError
from steptape.tracer.jsontext import dumps
from steptape.tracer.store.reports.console import EXAMPLES, view_columns

MOST_ROWS = 500
LONGEST_CELL = 1000


def page(context: PageContext) -> Page:
    controls = el(
        "div.pager",
        el("button.button.primary", icon("play"), "Run"),
        el("span.faint", "Ctrl or ⌘ + Enter"),
    )
    editor = el("div.card", el("Editor", controls, name="sql", initial=next(iter(EXAMPLES.values()))))
    examples = [el("Link.link", title, to=address("sql", sql=sql)) for title, sql in EXAMPLES.items()]
    reference = [card("Examples", el("div.body.stack", examples)), card("Views", _schema(context))]
    content = [el("div.console", editor, reference), _answer(context)]
    return Page(
        "SQL", page_frame("SQL", "One read-only query on the public views.", content), refresh_s=NEVER
    )


def _schema(context: PageContext) -> Node:
    def described(name: str, data_type: str) -> Node:
        return el("div.row", el("span", name), el("span.push.cut.faint", data_type.split()[0]))

    views = [
        fold(el("code", view), el("div.pairs", [described(*column) for column in columns]))
        for view, columns in view_columns(context.store).items()
    ]
    return el("div.body.stack", views)


def _answer(context: PageContext) -> Node:
    if not context.text("sql"):
        return el("div.card", empty("database", "Run a query", "Write your own, or start from an example."))
    started = time.monotonic()
    try:
        answer = context.store.query(context.text("sql"))
    except SteptapeError as error:
        return note("bad", el("pre", str(error)))
    summary = (
        f"{units.plural(len(answer.rows), 'row')} in {units.duration((time.monotonic() - started) * 1000)}"
    )
    if answer.truncated or len(answer.rows) > MOST_ROWS:
        summary = (
            f"The first {min(len(answer.rows), MOST_ROWS):,} rows. Narrow the query, or use steptape sql."
        )
    columns = [_column(name, index, answer.rows) for index, name in enumerate(answer.columns)]
    return el(
        "div.card", el("div.results", table(columns, answer.rows[:MOST_ROWS])), el("footer.pager", summary)
    )


def _column(name: str, index: int, rows: list[list[Any]]) -> Column[list[Any]]:
    numeric = any(type(row[index]) in (int, float) for row in rows)
    return Column(name, lambda row: _cell(name, row[index]), "number" if numeric else "")


def _cell(column: str, value: Any) -> Child:
    if value is None:
        return el("span.faint", "NULL")
    if column == "session_id" and isinstance(value, str):
        return session_link(value)
    text = value if isinstance(value, str) else f"{value:.12g}" if isinstance(value, float) else dumps(value)
    return el("span", text[:LONGEST_CELL], title=text[:LONGEST_CELL]) if len(text) > 40 else text
