"""The flags that change what a model is sent, in a fork, a re-run or an experiment."""

from typing import TYPE_CHECKING, Annotated

import typer

from steptape.tracer.errors import InputError

if TYPE_CHECKING:
    pass


Model = Annotated[str | None, typer.Option(metavar="NAME", help="Another model of the same API.")]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="Another system prompt.")]
ToolResults = Annotated[
    list[str] | None,
    typer.Option(
        "--tool-result",
        metavar="CALL=TEXT",
        help="Another result for an earlier call: STEP.POSITION, its id, or its tool's name. Repeatable.",
    ),
]


def results_of(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise InputError("--tool-result takes CALL=TEXT, as in --tool-result '2.0=No such file'.")
    return {call.strip(): text for call, _, text in (pair.partition("=") for pair in pairs or ())}
