"""Flags and arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

WRAPS_A_COMMAND = {"allow_interspersed_args": False}

Url = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="The server to use. Default: the one that owns the data folder."
    ),
]
Data = Annotated[Path | None, typer.Option("--data", metavar="DIR", help="The data folder.")]
Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The settings file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Session = Annotated[str, typer.Argument(metavar="SESSION", help="An id, a unique prefix of one, or `last`.")]
Command = Annotated[
    list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments, after `--`.")
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Text that may differ: dates, uuids, tmp-paths or RE2. Repeatable."),
]
MaxSteps = Annotated[int | None, typer.Option("--max-steps", metavar="N", help="Model calls in a session.")]
MaxTotalTokens = Annotated[
    int | None, typer.Option("--max-total-tokens", metavar="N", help="Input plus output tokens in a session.")
]
MaxCost = Annotated[float | None, typer.Option("--max-cost", metavar="USD", help="The cost of a session.")]


def limits(max_steps: int | None, max_total_tokens: int | None, max_cost: float | None) -> dict[str, Any]:
    """The flags that were given, as the control API names them."""
    given = {"max_steps": max_steps, "max_total_tokens": max_total_tokens, "max_cost_usd": max_cost}
    return {name: value for name, value in given.items() if value is not None}
