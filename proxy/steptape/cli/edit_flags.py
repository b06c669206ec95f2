"""The flags that change what a model is sent, in a fork, a re-run or an experiment."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from steptape.tracer.errors import InputError

STEP_HELP = "An index from 0, `last`, or tool:NAME for the first step that called that tool."

At = Annotated[str, typer.Option("--at", metavar="STEP", help=f"Go live from this step. {STEP_HELP}")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Another model of the same API.")]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="Another system prompt.")]
SystemFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Another system prompt, from a file.")]
Replace = Annotated[
    list[Any] | None,
    typer.Option("--replace", metavar="OLD NEW", help="Replace a text in the system prompt. Repeatable."),
]
ToolResults = Annotated[
    list[str] | None,
    typer.Option(
        "--tool-result",
        metavar="CALL=TEXT",
        help="Another result for an earlier call: STEP.POSITION, its id, or its tool's name. Repeatable.",
    ),
]


class TakesEdits(TyperCommand):
    """The class of a command with `Replace`. Typer cannot annotate a repeatable option of two values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if "--replace" in parameter.opts:
                parameter.nargs = 2


def edit_fields(
    model: str | None,
    system: str | None,
    system_file: Path | None,
    replace: list[Any] | None,
    tool_results: list[str] | None,
) -> dict[str, Any]:
    """The flags that were given, as the control API names them."""
    if system is not None and system_file:
        raise InputError("Give --system or --system-file, not both.")
    fields = {
        "model": model,
        "system": _read_prompt(system_file) if system_file else system,
        "replace": replace or None,
        "tool_results": results_of(tool_results) or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def step_field(step: str) -> int | str:
    """An index goes as a number, which an older server takes too."""
    return int(step) if re.fullmatch(r"\s*-?[0-9]{1,9}\s*", step) else step


def results_of(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise InputError("--tool-result takes CALL=TEXT, as in --tool-result '2.0=No such file'.")
    return {call.strip(): text for call, _, text in (pair.partition("=") for pair in pairs or ())}


def _read_prompt(path: Path) -> str:
    """Without what an editor adds: a BOM, its own line ends, and one after the last line."""
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's > writes
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read --system-file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"--system-file {path} is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"--system-file {path} is not text. Save it as UTF-8.")
    if not text.strip():
        raise InputError(f"--system-file {path} is empty. To send no system prompt, give --system ''.")
    return re.sub("\r\n?", "\n", text).rstrip("\n")
