"""Figures, and the table that shows them."""

from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def print_table(figures: list[Figure]) -> None:
    results = {True: "met", False: "NOT MET", None: ""}
    rows = [[figure.name, figure.target, figure.measured, results[figure.is_met]] for figure in figures]
    print_rows(["Figure", "Target", "Measured", "Result"], rows)


def print_rows(headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*headings, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    Console(width=240, markup=False).print(table)
