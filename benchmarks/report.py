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
    table = Table("Figure", "Target", "Measured", "Result", box=box.MARKDOWN)
    for figure in figures:
        result = {True: "met", False: "NOT MET", None: ""}[figure.is_met]
        table.add_row(figure.name, figure.target, figure.measured, result)
    Console(width=240, markup=False).print(table)
