import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from steptape.cli import output
from steptape.cli.commands.otlp import export_traces
from steptape.cli.connection import connect
from steptape.cli.options import AsJson, Config, Data, Url
from steptape.tracer.errors import InputError

VIEW_FORMATS = ("parquet", "csv", "jsonl")


def export(
    session: Annotated[
        str | None, typer.Argument(metavar="SESSION", help="An id, a unique prefix of one, or `last`.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default for a tape: stdout.")
    ] = None,
    view: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Export a SQL view, to a .parquet, .csv or .jsonl file."),
    ] = None,
    mask: Annotated[bool, typer.Option(help="Mask well-known kinds of secret in the tape.")] = True,
    otlp: Annotated[
        bool, typer.Option("--otlp", help="Send the session, or all, to the collector that OTEL_* names.")
    ] = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Write a session as a tape or an OpenTelemetry trace, or a SQL view as Parquet, CSV or JSONL."""
    if otlp:
        if file or view:
            raise InputError("--otlp sends sessions to a collector, so it takes neither -o nor --view.")
        export_traces(session, url, data, config)
        return
    if (session is None) == (view is None):
        raise InputError("Give either a SESSION, for a tape, or --view NAME.")
    file_format = file.suffix[1:].lower() if file else ""
    if view and file_format not in VIEW_FORMATS:
        raise InputError("A view needs -o FILE, with a name that ends in .parquet, .csv or .jsonl.")
    if session and file_format in ("parquet", "csv"):
        raise InputError(f"A session is exported as a tape. For a table, use --view steps -o {file}.")
    with connect(url, data, config) as api:
        if view and file:
            api.export_view(view, file, file_format)
        elif file:
            api.save_tape(session or "", file, mask=mask)
        else:
            sys.stdout.buffer.write(api.export_tape(session or "", mask=mask))
    if file:
        output.note(f"wrote {file}")


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A tape.")],
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Store a tape as a session, and print its id. Importing the same tape again changes nothing."""
    from steptape.tracer.tapes import read_tape_file

    tape = read_tape_file(file)
    with connect(url, data, config) as api:
        session = api.import_tape(tape)
    if as_json:
        output.print_json({"session": session})
    else:
        output.say(session)


def is_tape(argument: str) -> bool:
    is_file = os.path.isfile(argument)  # noqa: PTH113 - Path raises for a name that is too long for a file
    return argument.lower().endswith(".tape") or (is_file and argument != "last")
