"""The `steptape` command. Whatever is slow to import is imported by the command that needs it."""

import sys
from typing import Annotated

import typer

from steptape.cli import output
from steptape.cli.commands import (
    check,
    control,
    demo,
    diff,
    experiment,
    mcp,
    prices,
    problems,
    replay,
    rerun,
    run,
    scores,
    serve,
    sessions,
    storage,
    tapes,
)
from steptape.cli.edit_flags import TakesEdits
from steptape.cli.options import WRAPS_A_COMMAND
from steptape.cli.process import set_up_process
from steptape.tracer.errors import SteptapeError

app = typer.Typer(
    help="Record, limit, guard and replay LLM agents by changing only their base URL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
alerts = typer.Typer(help="Check where alerts go.", no_args_is_help=True)
alerts.command("test")(control.test_alerts)

app.command()(serve.serve)
app.command()(demo.demo)
app.command(context_settings=WRAPS_A_COMMAND)(run.run)
app.command(context_settings=WRAPS_A_COMMAND)(mcp.mcp)
app.command()(sessions.sessions)
app.command()(sessions.show)
app.command()(sessions.sql)
app.command()(sessions.delete)
app.command()(sessions.detach)
app.command(cls=TakesEdits)(replay.replay)
app.command(cls=TakesEdits)(replay.fork)
app.command(cls=TakesEdits)(rerun.rerun)
app.command(cls=TakesEdits)(experiment.experiment)
app.command(context_settings={"ignore_unknown_options": True})(scores.score)  # as in `quality -1`
app.command()(scores.explain)
app.command()(problems.problems)
app.command()(diff.diff)
app.command()(tapes.export)
app.command("import")(tapes.import_)
app.command()(control.approvals)
app.command()(control.approve)
app.command()(control.deny)
app.command()(control.stop)
app.command()(control.limit)
app.command()(control.budgets)
app.command()(prices.prices)
app.command()(check.check)
app.command()(storage.backup)
app.command()(storage.migrate)
app.add_typer(alerts, name="alerts")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"steptape {version('steptape')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    set_up_process()


def main() -> None:
    """An error exits with 2, so that 1 is left for an answer of "no", as from `diff`."""
    try:
        app(prog_name="steptape")
    except SteptapeError as error:
        output.note(str(error))
        sys.exit(2)
