from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer

from steptape.cli import output
from steptape.cli.connection import connect_for_program
from steptape.cli.edit_flags import (
    STEP_HELP,
    Model,
    Replace,
    System,
    SystemFile,
    ToolResults,
    edit_fields,
    step_field,
)
from steptape.cli.key_flags import KeyFrom, Upstream, key_for
from steptape.cli.options import AsJson, Config, Data, Session, Url

if TYPE_CHECKING:
    from steptape.client.api import ControlClient


def rerun(
    session: Session,
    step: Annotated[str, typer.Argument(metavar="STEP", help=STEP_HELP)],
    model: Model = None,
    system: System = None,
    system_file: SystemFile = None,
    replace: Replace = None,
    tool_results: ToolResults = None,
    key_from: KeyFrom = None,
    upstream: Upstream = None,
    as_json: AsJson = False,
    url: Url = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Send one recorded step to the model again, with edits and no app. The key is not kept."""
    import msgspec

    from steptape.client.launch import rerunning

    edits = edit_fields(model, system, system_file, replace, tool_results)
    with connect_for_program(url, data, config) as (api, routing):
        at = step_field(step)
        going_to = upstream or _upstream_of(api, session, at)
        with rerunning(api, routing, going_to) as further:
            key = key_for(key_from, going_to)
            answer = api.rerun(
                session, at, key=key, upstream=upstream, upstreams=routing.upstreams, **edits, **further
            )
    if as_json:
        output.print_json(msgspec.to_builtins(answer))
    else:
        calls = [f"{name}({arguments})" for name, arguments in answer.calls]
        output.say("\n".join(filter(None, (answer.text, *calls))))
    output.note(f"recorded as session {answer.session}" + (f": {answer.error}" if answer.error else ""))
    raise typer.Exit(int(answer.error is not None))


def _upstream_of(api: "ControlClient", session: str, at: int | str) -> str:
    from steptape.client.api import session_path

    if isinstance(at, int):  # A team's server may be older than the route below.
        return {step["step_index"]: step["upstream"] for step in api.steps(session)}.get(at) or ""
    return str(
        api.call("GET", session_path(session, "upstream?" + urlencode({"step": at}, errors="replace")))
    )
