from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steptape.cli import output
from steptape.cli.commands.tapes import is_tape
from steptape.cli.connection import connect_for_program
from steptape.cli.edit_flags import Model, System, ToolResults, results_of
from steptape.cli.options import (
    Command,
    Config,
    Data,
    Ignore,
    MaxCost,
    MaxSteps,
    MaxTotalTokens,
    Url,
    limits,
)

if TYPE_CHECKING:
    pass


class OnMiss(StrEnum):
    fail = "fail"
    live = "live"


class Pace(StrEnum):
    instant = "instant"
    recorded = "recorded"


def replay(
    source: Annotated[str, typer.Argument(metavar="SESSION|TAPE", help="A session, or a tape's file.")],
    command: Command,
    from_step: Annotated[int | None, typer.Option(metavar="N", help="Fork: go live from this step.")] = None,
    model: Model = None,
    system: System = None,
    tool_results: ToolResults = None,
    ignore: Ignore = None,
    on_miss: Annotated[
        OnMiss, typer.Option(case_sensitive=False, help="Refuse a request with no match, or send it live.")
    ] = OnMiss.fail,
    pace: Annotated[Pace, typer.Option(case_sensitive=False, help="How fast replies come.")] = Pace.instant,
    keep_credentials: Annotated[
        bool, typer.Option("--keep-cloud-credentials", help="Leave them to the program's own tools.")
    ] = False,
    name: Annotated[str | None, typer.Option(metavar="LABEL", help="A name for the new session.")] = None,
    max_steps: MaxSteps = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Run a program against a recording, offline and at no cost. The program's own tools still run.

    Exits as the program does, or with 1 if a request had no match or a recorded step went unused.
    """
    from steptape.cli.child import run_child
    from steptape.client.channel import Channel
    from steptape.client.clouds.base import Launch
    from steptape.tracer.tapes import read_tape_file

    tape = read_tape_file(Path(source)) if is_tape(source) else None
    results = results_of(tool_results)
    strict = on_miss is OnMiss.fail and (from_step, model, system, results) == (None, None, None, {})
    with connect_for_program(url, data, config, offline=strict) as (api, routing):
        new = api.create_replay(
            source if tape is None else api.import_tape(tape),
            from_step=from_step,
            model=model,
            system=system,
            tool_results=results,
            ignore=ignore or (),
            on_miss=on_miss.value,
            pace=pace.value,
            name=name,
            limits=limits(max_steps, max_total_tokens, max_cost),
            upstreams=routing.upstreams,
        )
        output.note(
            f"{'replaying' if strict else 'forking'} {source} as session {new.session}. "
            "The program's own tools still run, with their side effects, unless @tool or MCP recorded them."
        )
        details = api.replay_details(new.id)
        for warning in details.warnings():
            output.note(warning)
        run = Channel(api.url, f"/r/{new.id}", api.token)
        code = run_child(
            Launch(api, run, routing, command, details.routes), keep_credentials=keep_credentials
        )
        details = api.replay_details(new.id)
    for line in details.summary():
        output.note(line)
    if source == "last" and (code or not details.faithful):
        output.note(f"`last` now means this replay. To try again, replay {details.recording}.")
    raise typer.Exit(code or int(not details.faithful))


def fork() -> None:
    """Run a program against a recording up to a step, and live from there."""
