"""Two sessions side by side, aligned."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import groupby

from steptape.dashboard import units
from steptape.dashboard.components import Tone, badge, empty, fold, note, page_frame, session_link, tile
from steptape.dashboard.context import Page, PageContext
from steptape.dashboard.markup import Child, Node, el
from steptape.dashboard.pages.transcript import reply_card
from steptape.dashboard.run import Run
from steptape.tracer.diff import Change, SessionDiff, StepPair, StepSide, diff_sessions
from steptape.tracer.store.reports.sessions import SessionQuery, SessionRow, find_sessions, session_rows

STATUSES: dict[str, tuple[str, Tone]] = {
    "changed": ("changed", "warn"),
    "added": ("only in B", "good"),
    "removed": ("only in A", "bad"),
}
# A word, a run of space, or any other character: Chinese is compared character by character.
TOKEN = re.compile(r"[A-Za-z0-9_]+|\s+|.", re.DOTALL)
MOST_TOKENS = 1500
CONTEXT_TOKENS = 60


def page(context: PageContext) -> Page:
    store = context.store
    chosen = {side: store.resolve_session(context.text(side)) for side in "ab" if context.text(side)}
    recent, _ = find_sessions(store, SessionQuery(limit=100))
    rows = {row.id: row for row in [*session_rows(store, list(chosen.values())), *recent]}
    pickers = el(
        "div.columns.pickers", [_picker(side, chosen.get(side), list(rows.values())) for side in "ab"]
    )
    advice = "Steps are aligned so that an inserted one shifts nothing. Ids and timing are not differences."
    content: Child = el("div.card", empty("compare", "Choose two sessions", advice))
    if len(chosen) == 2:
        a, b = (store.steps(chosen[side], exchanges=True) for side in "ab")
        content = _comparison(diff_sessions(a, b), Run(chosen["a"], a), Run(chosen["b"], b))
    subtitle = "Where two runs part ways, and what it cost."
    return Page("Compare", page_frame("Compare", subtitle, pickers, content), refresh_s=5)


def _picker(side: str, chosen: str | None, rows: list[SessionRow]) -> Node:
    options = [
        ("", "Choose a session"),
        *((row.id, f"{row.id[:8]} · {units.shorten(row.title, 70)}") for row in rows),
    ]
    menu = el("Choice", name=side, label=f"Session {side.upper()}", options=options)
    return el(
        "div.row",
        badge(side.upper(), "accent"),
        menu,
        el("p", session_link(chosen, "Open")) if chosen else None,
    )


def _comparison(diff: SessionDiff, a: Run, b: Run) -> Node:
    sections: list[Child] = []
    for same, group in groupby(enumerate(diff.pairs), lambda numbered: numbered[1].status == "same"):
        pairs = [_pair(pair, a, b, first=index == diff.first_divergence) for index, pair in group]
        title = f"{units.plural(len(pairs), 'step')} the same"
        sections.append(fold(title, pairs, open=diff.same or None) if same else pairs)
    verdict = note("good", "These sessions behave the same.") if diff.same else None
    return el("div.stack", _totals(diff), verdict, sections, key=f"{a.session_id} {b.session_id}")


def _totals(diff: SessionDiff) -> Node:
    def changed(label: str, name: str, show: Callable[[float | None], str]) -> Node:
        before, after, delta = (getattr(totals, name) for totals in (diff.a, diff.b, diff.delta))
        sign, tone = ("+", "warn") if (delta or 0) > 0 else ("−", "good")
        unchanged = el("span.faint", units.UNKNOWN if delta is None else "same")
        value = el(f"span.toned.{tone}", sign + show(abs(delta))) if delta else unchanged
        return tile(label, value, f"{show(before)} → {show(after)}")

    return el(
        "div.tiles",
        changed("Steps", "steps", units.count),
        changed("Tool calls", "tool_calls", units.count),
        changed("Input tokens", "input_tokens", units.count),
        changed("Output tokens", "output_tokens", units.count),
        changed("Cost", "cost_usd", units.money),
        changed("Duration", "duration_ms", units.duration),
    )


def _pair(pair: StepPair, a: Run, b: Run, first: bool) -> Node:
    sides = [_side(pair.a, a), _side(pair.b, b)]
    if pair.status == "same":
        return el("div.pair", sides)
    heading = el(
        "div.row.across", el("h2", "First divergence") if first else None, badge(*STATUSES[pair.status])
    )
    changes = [_change(change) for change in pair.changes]
    return el("Landing.pair.differs.first" if first else "div.pair.differs", heading, changes, sides)


def _side(side: StepSide | None, run: Run) -> Node:
    if side is None:
        return el("div.gap", "No such step")
    step = run.by_id.get(side.id)
    return el("div", reply_card(run, step, side.agent, tools=False) if step else side.summary)


def _change(change: Change) -> Node:
    before, after = marked_differences(change.a or "", change.b or "")
    absent = el("span.faint", "none")
    sides = el("div.sides", el("pre", before or absent), el("pre", after or absent))
    return el("div.card.change.across", el("header", el("code.cut", el("b", change.field))), sides)


def marked_differences(a: str, b: str) -> tuple[list[Child], list[Child]]:
    """Both texts from just before their first difference, with what only one of them has marked."""
    left, right = TOKEN.findall(a), TOKEN.findall(b)
    shared = next((index for index, (x, y) in enumerate(zip(left, right, strict=False)) if x != y), None)
    start = max((min(len(left), len(right)) if shared is None else shared) - CONTEXT_TOKENS, 0)
    end = start + MOST_TOKENS
    marked: tuple[list[Child], list[Child]] = (["…"], ["…"]) if start else ([], [])
    opcodes = SequenceMatcher(None, left[start:end], right[start:end]).get_opcodes()
    for pieces, tokens, tag, place in (marked[0], left, "del", 1), (marked[1], right, "ins", 3):
        for opcode in opcodes:
            if text := "".join(tokens[start + int(opcode[place]) : start + int(opcode[place + 1])]):
                pieces.append(text if opcode[0] == "equal" else el(tag, text))
        pieces += ["…"] * (len(tokens) > end)
    return marked
