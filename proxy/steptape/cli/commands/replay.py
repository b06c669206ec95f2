from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steptape.cli import output
from steptape.cli.commands.tapes import is_tape
from steptape.cli.connection import connect_for_program
from steptape.cli.edit_flags import (
    STEP_HELP,
    At,
    Model,
    Replace,
    System,
    SystemFile,
    ToolResults,
    edit_fields,
    step_field,
)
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
    from steptape.client.clouds.base import Launch


class Match(StrEnum):
    exact = "exact"
    conversation = "conversation"


class OnMiss(StrEnum):
    fail = "fail"
    live = "live"


class Pace(StrEnum):
    instant = "instant"
    recorded = "recorded"


Source = Annotated[str, typer.Argument(metavar="SESSION|TAPE", help="A session, or a tape's file.")]
Missing = Annotated[
    OnMiss, typer.Option(case_sensitive=False, help="Refuse a request with no match, or send it live.")
]
Pacing = Annotated[Pace, typer.Option(case_sensitive=False, help="How fast replies come.")]
Name = Annotated[str | None, typer.Option(metavar="LABEL", help="A name for the new session.")]


def replay(
    source: Source,
    command: Command,
    from_step: Annotated[
        str | None, typer.Option(metavar="STEP", help=f"Fork: go live from this step. {STEP_HELP}")
    ] = None,
    match: Annotated[
        Match,
        typer.Option(
            case_sensitive=False, help="`conversation` lets the prompt, tools, model and results differ."
        ),
    ] = Match.exact,
    model: Model = None,
    system: System = None,
    system_file: SystemFile = None,
    replace: Replace = None,
    tool_results: ToolResults = None,
    ignore: Ignore = None,
    on_miss: Missing = OnMiss.fail,
    pace: Pacing = Pace.instant,
    keep_credentials: Annotated[
        bool, typer.Option("--keep-cloud-credentials", help="Leave them to the program's own tools.")
    ] = False,
    name: Name = None,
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
    fields = edit_fields(model, system, system_file, replace, tool_results)
    if from_step is not None:
        fields["from_step"] = step_field(from_step)
    offline = on_miss is OnMiss.fail and not fields
    if match is not Match.exact:  # A team's server may be older than the field.
        fields["match"] = match.value
    fields |= {
        "ignore": ignore or (),
        "on_miss": on_miss.value,
        "pace": pace.value,
        "name": name,
        "limits": limits(max_steps, max_total_tokens, max_cost),
    }
    _run(source, command, fields, (url, data, config), offline=offline, keep_credentials=keep_credentials)


def fork(
    source: Source,
    command: Command,
    at: At,
    model: Model = None,
    system: System = None,
    system_file: SystemFile = None,
    replace: Replace = None,
    tool_results: ToolResults = None,
    ignore: Ignore = None,
    on_miss: Missing = OnMiss.fail,
    pace: Pacing = Pace.instant,
    name: Name = None,
    max_steps: MaxSteps = None,
    max_total_tokens: MaxTotalTokens = None,
    max_cost: MaxCost = None,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Run a program as it is now against a recording up to a step, and live from there.

    Before the step, only the conversation must match. From the step, the model gets the program's present
    prompt and tools, and the recorded tool results. Exits as `replay` does.
    """
    replay(
        source,
        command,
        from_step=at,
        match=Match.conversation,
        model=model,
        system=system,
        system_file=system_file,
        replace=replace,
        tool_results=tool_results,
        ignore=ignore,
        on_miss=on_miss,
        pace=pace,
        name=name,
        max_steps=max_steps,
        max_total_tokens=max_total_tokens,
        max_cost=max_cost,
        url=url,
        data=data,
        config=config,
    )


def _run(
    source: str,
    command: Sequence[str],
    fields: dict[str, Any],
    server: tuple[str | None, Path | None, Path | None],
    *,
    offline: bool,
    keep_credentials: bool,
) -> None:
    from steptape.cli.child import run_child
    from steptape.cli.replaying import run_replay
    from steptape.tracer.tapes import read_tape_file

    def run(launch: "Launch") -> int:
        output.note(
            f"{'replaying' if offline else 'forking'} {source} as session {launch.run.session}. "
            "The program's own tools still run, with their side effects, unless @tool or MCP recorded them."
        )
        return run_child(launch, keep_credentials=keep_credentials)

    tape = read_tape_file(Path(source)) if is_tape(source) else None
    with connect_for_program(*server, offline=offline) as (api, routing):
        session = source if tape is None else api.import_tape(tape)
        outcome = run_replay(api, routing, session, command, fields, run)
    code, details = outcome.exit_code, outcome.details
    for line in details.summary():
        output.note(line)
    if source == "last" and (code or not details.faithful):
        output.note(
            f"`last` now means this replay. To try again, name {details.recording} or last-recording."
        )
    raise typer.Exit(code or int(not details.faithful))
