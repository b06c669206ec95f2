"""Finding words in what was said. It matches substrings, so it needs no word breaks and works for Chinese."""

import json
import re
import string
from collections.abc import Sequence

from msgspec import Struct

from steptape.tracer.store.base import Dialect, Store
from steptape.tracer.store.database import appended_after, placeholders
from steptape.tracer.store.reports.fetching import fetch

MAX_TERMS = 8
SHORTEST_ID = 6
SNIPPET_BEFORE, SNIPPET_LENGTH = 30, 200

# Each table, its column that names the step, its text, and what that text is called.
_SOURCES = (
    ("steps", "id", "new_input", "query"),
    ("steps", "id", "text", "reply"),
    ("steps", "id", "error", "error"),
    ("calls", "step_id", "arguments", "arguments"),
    ("results", "step_id", "text", "result"),
    ("labels", "NULL", "name", "name"),
)


class Match(Struct, frozen=True):
    session_id: str
    step_id: str | None
    place: str
    snippet: str


def terms_of(search: str) -> list[str]:
    """Words, and phrases in double quotes."""
    return [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', search)][:MAX_TERMS]


def _literal(character: str) -> str:
    """In PostgreSQL's C locale, (?i) knows only ASCII letters."""
    if character in string.punctuation:
        return f"\\{character}"
    cases = {case for case in (character, character.lower(), character.upper()) if len(case) == 1}
    return character if character.isascii() or len(cases) == 1 else f"[{''.join(sorted(cases))}]"


def _holds(dialect: Dialect, text: str, term: str) -> tuple[str, list[str]]:
    """A condition with its parameters. It also finds the term in JSON with \\u escapes, as many tools write.

    Each spelling has a pattern of its own, since one with alternatives takes DuckDB five times as long.
    """
    plain, value = _spelled(dialect, text, term)
    escapes = {one.lower(): one for one in (json.dumps(term)[1:-1], json.dumps(term.lower())[1:-1])}
    escaped = [_spelled(dialect, text, one) for lower, one in escapes.items() if lower != term.lower()]
    if not escaped:
        return plain, [value]
    # Most texts have no backslash, and looking for one costs far less than a pattern does.
    has_escape, backslash = _spelled(dialect, text, "\\")
    any_escaped = " OR ".join(test for test, _ in escaped)
    holds = f"CASE WHEN {plain} THEN true WHEN {has_escape} THEN {any_escaped} ELSE false END"
    return holds, [value, backslash, *(pattern for _, pattern in escaped)]


def _spelled(dialect: Dialect, text: str, spelling: str) -> tuple[str, str]:
    """Only what has letter case needs a pattern."""
    is_duckdb = dialect.name == "duckdb"
    if spelling.lower() == spelling.upper():
        return (f"contains({text}, ?)" if is_duckdb else f"strpos({text}, ?) > 0"), spelling
    pattern = "(?i)" + "".join(map(_literal, spelling))
    return (f"regexp_matches({text}, ?)" if is_duckdb else f"{text} ~ ?"), pattern


def sessions_with(dialect: Dialect, term: str) -> tuple[str, list[str]]:
    """A query for the ids of the sessions that hold this term, with its parameters."""
    searches = [(table, *_holds(dialect, text, term)) for table, _, text, _ in _SOURCES]
    if len(term) >= SHORTEST_ID:
        searches.append(("steps", "starts_with(session_id, ?)", [term]))
    selects = [f"SELECT session_id FROM internal.{table} WHERE {holds}" for table, holds, _ in searches]
    return " UNION ALL ".join(selects), [value for _, _, values in searches for value in values]


def first_matches(store: Store, session_ids: Sequence[str], since: float, term: str) -> dict[str, Match]:
    """Where each of these sessions first holds the term. None of them began before `since`."""
    chosen = f"{appended_after(since)} AND session_id IN ({placeholders(session_ids)})"
    selects = [
        f"SELECT session_id, seq, {rank} AS rank, {step} AS step_id, '{place}' AS place, {text} AS text"
        f" FROM internal.{table} WHERE {chosen}"
        for rank, (table, step, text, place) in enumerate(_SOURCES)
    ]
    holds, patterns = _holds(store.dialect, "text", term)
    start = f"greatest(strpos(lower(text), lower(?)) - {SNIPPET_BEFORE}, 1)"
    sql = f"""
    WITH texts AS MATERIALIZED ({" UNION ALL ".join(selects)})
    SELECT DISTINCT ON (session_id) session_id, step_id, place,
        substr(text, {start}, {SNIPPET_LENGTH}) AS snippet
    FROM texts WHERE {holds} ORDER BY session_id, seq, rank
    """
    found = fetch(store, Match, sql, [*list(session_ids) * len(selects), term, *patterns])
    return {match.session_id: match for match in found}
