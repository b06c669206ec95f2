"""What a page is given, and what it gives back."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import IO

from msgspec import Struct

from steptape.client.api import ControlClient
from steptape.dashboard.markup import Child
from steptape.tracer.errors import InputError
from steptape.tracer.store.base import Store

PERIODS = {
    "1h": (3600, "Last hour"),
    "24h": (86400, "Last 24 hours"),
    "7d": (7 * 86400, "Last 7 days"),
    "30d": (30 * 86400, "Last 30 days"),
}
NEVER = 2_000_000
"""As a page's `refresh_s`: about the longest that a browser's timer can wait."""


@dataclass(frozen=True)
class PageContext:
    """One request of one person."""

    store: Store
    api: ControlClient
    """It carries that person's token, so the control API decides what they may do."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    base_url: str = ""
    """Steptape's URL as the browser knows it, with any path prefix."""
    utc_offset_s: int = 0
    upload: IO[bytes] | None = None

    def text(self, name: str) -> str:
        return self.parameters.get(name, "").strip()

    def integer(self, name: str, default: int = 0) -> int:
        value = self.text(name)
        if value and not (value.isdecimal() and len(value) < 16):
            raise InputError(f"{name} must be a whole number, not {value!r}.")
        return int(value or default)

    def one_of(self, name: str, allowed: Collection[str], default: str = "") -> str:
        value = self.text(name).lower()
        if value and value not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        return value or default

    @property
    def since(self) -> float:
        """The start of the chosen period. It moves once a minute, so that a page can stay unchanged."""
        period = self.one_of("period", PERIODS)
        return time.time() // 60 * 60 - PERIODS[period][0] if period else 0

    @property
    def page_number(self) -> int:
        return max(self.integer("page"), 1)


class Page(Struct, frozen=True):
    title: str
    node: Child
    refresh_s: float = 2
    """How soon to draw it again."""


class ActionResult(Struct, frozen=True, omit_defaults=True):
    """The answer to an action, or to a request for a part of a page."""

    message: str | None = None
    go: str | None = None
    node: Child = None
    error: str | None = None
