"""Finding words in what was said. It matches substrings, so it needs no word breaks and works for Chinese."""

import json
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from steptape.tracer.store.base import Dialect, Store
from steptape.tracer.store.database import placeholders
from steptape.tracer.store.reports.fetching import fetch

MAX_TERMS = 8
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


def _pattern(term: str) -> str:
    """Also finds a term in JSON that was written with \\u escapes, as many tools' results are."""
    spellings = dict.fromkeys(json.dumps(one)[1:-1] for one in (term, term.lower(), term.upper()))
    escaped = (
        re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", one) for one in (term, *([] if term.isascii() else spellings))
    )
    return "(?i)" + "|".join(escaped)


def _matches(dialect: Dialect, text: str) -> str:
    return f"regexp_matches({text}, ?)" if dialect.name == "duckdb" else f"{text} ~ ?"


def sessions_with(dialect: Dialect, term: str) -> tuple[str, list[Any]]:
    """A query for the ids of the sessions that hold this term, with its parameters."""
    selects = [
        f"SELECT session_id FROM internal.{table} WHERE {_matches(dialect, text)}"
        for table, _, text, _ in _SOURCES
    ]
    by_id = "SELECT session_id FROM internal.steps WHERE starts_with(session_id, ?)"
    by_id += " AND true" if len(term) >= 6 else " AND false"
    return " UNION ALL ".join([*selects, by_id]), [*[_pattern(term)] * len(selects), term]


def first_matches(store: Store, session_ids: Sequence[str], term: str) -> dict[str, Match]:
    """Where each of these sessions first holds the term."""
    selects = [
        f"SELECT session_id, seq, {rank} AS rank, {step} AS step_id, '{place}' AS place, {text} AS text"
        f" FROM internal.{table} WHERE session_id IN ({placeholders(session_ids)})"
        for rank, (table, step, text, place) in enumerate(_SOURCES)
    ]
    sql = f"""
    WITH texts AS MATERIALIZED ({" UNION ALL ".join(selects)})
    SELECT DISTINCT ON (session_id) session_id, step_id, place,
        substr(text, greatest(strpos(lower(text), lower(?)) - {SNIPPET_BEFORE}, 1), {SNIPPET_LENGTH})
            AS snippet
    FROM texts WHERE {_matches(store.dialect, "text")} ORDER BY session_id, seq, rank
    """
    found = fetch(store, Match, sql, [*list(session_ids) * len(selects), term, _pattern(term)])
    return {match.session_id: match for match in found}
