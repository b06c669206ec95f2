"""A page's address, and the parameters in it."""

import math
import re
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from dash import get_relative_path

from steptape.dashboard import context
from steptape.tracer.errors import InputError
from steptape.tracer.store.reports.fetching import Period

PERIODS = {
    "1h": (3600, "Last hour"),
    "24h": (86400, "Last 24 hours"),
    "7d": (7 * 86400, "Last 7 days"),
    "30d": (30 * 86400, "Last 30 days"),
}
PAGE_SIZE = 50


def address(*segments: str, **parameters: object) -> str:
    """The path of a page, with any prefix of a reverse proxy. Empty parameters are left out."""
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")})
    path = "/".join(quote(segment, safe="") for segment in segments)
    return f"{get_relative_path(f'/{path}')}{'?' * bool(query)}{query}"


def between(start: float, end: float) -> dict[str, str]:
    """The parameters of a range of time, which mean the same in every time zone."""
    return {
        name: datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
        for name, at in (("from", start), ("to", end))
    }


def read_number(name: str, text: str) -> float:
    """As people type it: 500,000 or $2.50. A comma that could be a decimal one is not guessed at."""
    digits = re.sub(r"[\s_$]", "", text)
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", digits)
    try:
        number = float(digits.replace(",", "") if grouped else digits)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{name} must be a number such as 50 or 2.5, not {text!r}.")
    return int(number) if number.is_integer() else number


class Query:
    """Each reader raises an InputError that names the parameter."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        """Of a repeated parameter, the last counts. Dash Pages adds its own, which begin with `_`."""
        self.parameters = {
            name: str(value[-1] if isinstance(value, list) else value)
            for name, value in parameters.items()
            if not name.startswith("_")
        }

    def text(self, name: str) -> str:
        return self.parameters.get(name, "").strip()

    def integer(self, name: str, default: int = 0) -> int:
        value = self.text(name)
        if value and not (value.isdecimal() and len(value) < 16):
            raise InputError(f"{name} must be a whole number, not {value!r}.")
        return int(value or default)

    def number(self, name: str) -> float | None:
        return read_number(name, self.text(name)) if self.text(name) else None

    def one_of(self, name: str, allowed: Collection[str], default: str = "") -> str:
        value = self.text(name).lower()
        if value and value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        return value or default

    def moment(self, name: str) -> float | None:
        """One with no offset is in the browser's time zone. As `to`, a date takes in that whole day."""
        if not (text := self.text(name).upper()):
            return None
        try:
            # An unescaped plus in an address arrives as a space.
            at = datetime.fromisoformat(re.sub(r"(:\d\d) (\d\d:?\d\d)$", r"\1+\2", text))
            at += timedelta(days=name == "to" and len(text) <= len("2026-12-24"))
            return (at if at.tzinfo else at.replace(tzinfo=context.zone())).timestamp()
        except (ValueError, OverflowError):
            raise InputError(
                f"{name} must be a date such as 2026-12-24 or 2026-12-24T15:30, not {self.text(name)!r}."
            ) from None

    @property
    def period(self) -> Period:
        """`from` and `to` outrank `period`, whose start moves only once a minute, to spare redrawing."""
        start, end, name = self.moment("from"), self.moment("to"), self.one_of("period", PERIODS)
        if start is not None and end is not None and start >= end:
            raise InputError("The range is empty: from must be before to.")
        if name and start is None and end is None:
            return Period(time.time() // 60 * 60 - PERIODS[name][0])
        return Period(start or 0, end)

    @property
    def period_parameters(self) -> dict[str, str]:
        """For a link to another page that keeps the period."""
        return {name: self.text(name) for name in ("period", "from", "to")}

    @property
    def period_words(self) -> str:
        """For the end of a sentence."""
        if self.text("from") or self.text("to"):
            return " in this period"
        return f" in the {PERIODS[name][1].lower()}" if (name := self.one_of("period", PERIODS)) else ""

    @property
    def page_number(self) -> int:
        return max(self.integer("page"), 1)

    @property
    def offset(self) -> int:
        return (self.page_number - 1) * PAGE_SIZE

    def order(self, allowed: Collection[str], default: str) -> tuple[str, bool]:
        """What to sort by, and whether it descends."""
        return self.one_of("sort", allowed, default), self.text("order").lower() != "asc"
