import os
from typing import TYPE_CHECKING, Annotated

import typer

from steptape.cli import output
from steptape.cli.connection import connect_for_program
from steptape.cli.edit_flags import Model, System, ToolResults, results_of
from steptape.cli.options import (
    AsJson,
    Config,
    Data,
    Session,
    Url,
)
from steptape.tracer.errors import InputError

if TYPE_CHECKING:
    from steptape.client.api import ControlClient


def rerun(
    session: Session,
    step: Annotated[int, typer.Argument(metavar="STEP", help="The step's index, from 0.")],
    model: Model = None,
    system: System = None,
    tool_results: ToolResults = None,
    key_from: Annotated[
        str | None,
        typer.Option(metavar="VARIABLE", help="Where the API key is. Default: the vendor's usual variable."),
    ] = None,
    upstream: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the recorded one.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Send one recorded step to the model again, with edits and no app. The key is not kept."""
    import msgspec

    from steptape.client.launch import rerunning

    with connect_for_program(url, data, config) as (api, routing):
        upstream = upstream or _upstream_of(api, session, step)
        with rerunning(api, routing, upstream or "") as further:
            answer = api.rerun(
                session,
                step,
                key=_key(key_from, upstream),
                model=model,
                system=system,
                tool_results=results_of(tool_results),
                upstream=upstream,
                upstreams=routing.upstreams,
                **further,
            )
    if as_json:
        output.print_json(msgspec.to_builtins(answer))
    else:
        calls = [f"{name}({arguments})" for name, arguments in answer.calls]
        output.say("\n".join(filter(None, (answer.text, *calls))))
    output.note(f"recorded as session {answer.session}" + (f": {answer.error}" if answer.error else ""))
    raise typer.Exit(int(answer.error is not None))


def _upstream_of(api: "ControlClient", session: str, index: int) -> str | None:
    return {step["step_index"]: step["upstream"] for step in api.steps(session)}.get(index)


def _key(variable: str | None, upstream: str | None) -> str | None:
    from steptape.client.launch import key_variables

    if variable and not os.environ.get(variable):
        raise InputError(
            "--key-from takes the name of a variable that holds the key, and that one is not set."
        )
    usual = key_variables(upstream or "")
    return next(filter(None, map(os.environ.get, [variable] if variable else usual)), None)
