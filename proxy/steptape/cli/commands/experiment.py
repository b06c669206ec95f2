import math
import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from steptape.cli import output
from steptape.cli.connection import connect_for_program
from steptape.cli.edit_flags import (
    At,
    Model,
    Replace,
    System,
    SystemFile,
    ToolResults,
    edit_fields,
    step_field,
)
from steptape.cli.key_flags import KeyFrom, Upstream
from steptape.cli.options import AsJson, Config, Data, Ignore, Url
from steptape.tracer.errors import InputError

INTERRUPTED = 130
_SHOWN = 300


def experiment(
    at: At,
    check: Annotated[str, typer.Option(metavar="FILE:FUNCTION", help="Says whether a run is good.")],
    max_cost: Annotated[float, typer.Option(metavar="USD", help="The most that all the tries may cost.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="The app, to fork once for each session."),
    ] = None,
    sessions: Annotated[
        str | None, typer.Option(metavar="SQL", help="A query whose first column is session ids.")
    ] = None,
    problem: Annotated[
        str | None, typer.Option(metavar="ID", help="The sessions that had this problem.")
    ] = None,
    model: Model = None,
    system: System = None,
    system_file: SystemFile = None,
    replace: Replace = None,
    tool_results: ToolResults = None,
    pass_at: Annotated[float, typer.Option(metavar="X", help="The least number that passes.")] = 0.5,
    repeat: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="Tries for each session.")] = 1,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="How many tries run at once.")] = 8,
    ignore: Ignore = None,
    key_from: KeyFrom = None,
    upstream: Upstream = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Try one edit on many recorded sessions, and check each before and after.

    With no command, the one step is sent again and no tool runs. Exits with 1 if any session was broken.
    """
    from steptape.cli.experiments import report, running, tries
    from steptape.cli.experiments.checks import Check

    if (sessions is None) == (problem is None):
        raise InputError("Choose the sessions with either --sessions SQL or --problem ID.")
    if not (0 < max_cost < math.inf and math.isfinite(pass_at)):
        raise InputError("--max-cost must be a number above 0, and --pass-at a finite number.")
    if command and (key_from or upstream):
        raise InputError(
            "A command uses its own keys and base URLs, so it takes no --key-from or --upstream."
        )
    edits = edit_fields(model, system, system_file, replace, tool_results)
    # Whatever the check prints must stay out of the result.
    with redirect_stdout(sys.stderr), connect_for_program(url, data, config) as (api, routing):
        judge, chosen = Check(check, pass_at), running.chosen_sessions(api, sessions, problem)
        subjects = running.subjects_of(api, chosen, edits | {"at": step_field(at), "forks": bool(command)})
        output.note(report.estimate(subjects, repeat, max_cost))
        recorded = {subject.upstream for subject in subjects if subject.before}
        with (
            tries.Forks(api, routing, edits | {"ignore": ignore or []}, command)
            if command
            else tries.Reruns(api, routing, edits, recorded, key_from, upstream)
        ) as attempt:
            about = {"edit": _described(at, edits, command), "check": check, "sessions": len(subjects)}
            new = api.call("POST", running.ROUTES, about | {"repeat": repeat, "max_cost_usd": max_cost})
            trials, is_interrupted = running.run_trials(api, new, subjects, attempt, judge, repeat, jobs)
        cost_usd = api.call("GET", f"{running.ROUTES}/{new}/cost")
    if is_interrupted:
        output.note(f"interrupted. The results of {len(trials):,} of {len(subjects):,} sessions are kept.")
    (output.note if as_json else output.say)("\n".join(report.lines(new, trials, cost_usd, repeat)))
    if as_json:
        output.print_json(report.as_json(new, trials, cost_usd))
    raise typer.Exit(INTERRUPTED if is_interrupted else int(any(it.outcome == "broken" for it in trials)))


def _described(at: str, edits: dict[str, Any], command: list[str] | None) -> str:
    from steptape.cli.experiments.masking import masked

    words = ["--at", at]
    for name in ("model", "system"):
        words += [f"--{name}", edits[name]] if name in edits else []
    words += [word for pair in edits.get("replace", ()) for word in ("--replace", *pair)]
    words += [
        word for pair in edits.get("tool_results", {}).items() for word in ("--tool-result", "=".join(pair))
    ]
    words += ["--", *command] if command else []
    return shlex.join([output.brief(masked(word, command or ()), _SHOWN) or "" for word in words])
