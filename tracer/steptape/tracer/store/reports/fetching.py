"""Running a report's query."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from steptape.tracer.store.base import Store

T = TypeVar("T")

PREVIEW_LENGTH = 300
"""Of a text that a list shows on one line."""


class Period(msgspec.Struct, frozen=True):
    """Seconds since the epoch. It ends just before `end`."""

    start: float = 0
    end: float | None = None

    def holds(self, moment: str) -> str:
        """A condition on that column."""
        return f"{moment} >= {self.start:f}" + ("" if self.end is None else f" AND {moment} < {self.end:f}")

    def has_step(self) -> str:
        """A condition on `s`, which has the `seq` and `started_at` of steps."""
        return self.holds("s.started_at")


class PeriodOfVersion(Period, frozen=True, kw_only=True):
    """Only the steps of one prompt version count."""

    version: str

    def has_step(self) -> str:
        known = self.version if self.version.isascii() and self.version.isalnum() else ""
        steps = f"SELECT seq FROM internal.step_prompts WHERE prompt_id = '{known}'"
        return f"{super().has_step()} AND s.seq IN ({steps})"


def fetch(store: Store, row_type: type[T], sql: str, parameters: Sequence[Any] = ()) -> list[T]:
    """Columns are matched to the fields of `row_type` by name."""
    answer = store.select(sql, parameters)
    return [msgspec.convert(dict(zip(answer.columns, row, strict=True)), row_type) for row in answer.rows]


def column(store: Store, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    return [row[0] for row in store.select(sql, parameters).rows]


def epoch(name: str) -> str:
    return f"date_part('epoch', {name}) AS {name.rpartition('.')[2]}"


def percentile(share: float, value: str) -> str:
    return f"percentile_cont({share}) WITHIN GROUP (ORDER BY {value})"
