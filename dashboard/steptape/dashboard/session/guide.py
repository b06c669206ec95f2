"""How to run an app in a fork."""

import shlex
from collections.abc import Sequence

from dash import html

from steptape.client.environment import VENDORS
from steptape.client.launch import paths_for
from steptape.dashboard import context
from steptape.dashboard.base_urls import base_url, server_url
from steptape.dashboard.components import Children, card, command, session_link
from steptape.tracer.errors import NotFoundError
from steptape.tracer.records import StepRecord
from steptape.tracer.store.reports.sessions import SessionRow

_BY_DEFAULT = {f"/{vendor.upstream}{vendor.suffix}" for vendor in VENDORS}


def fork_guide(row: SessionRow, waiting: bool) -> Children:
    """Once the fork's steps arrive, it is folded away above them."""
    if row.replay_of is None:
        return None
    try:
        steps = context.store().steps(row.replay_of)
    except NotFoundError:
        return None
    found = [(step.upstream, paths_for(step)) for step in steps if step.upstream]
    by_upstream = {name: name for name, _ in found}
    by_upstream |= {name: path[1:] for name, each in found for path in each.values()}
    origin: Children = ["Steps before the fork are served from ", session_link(row.replay_of)]
    guide = [
        html.P(
            [*origin, ". Your app's own tools still run, unless @tool or MCP recorded them."],
            className="muted",
        ),
        *_command(row, steps),
        html.H3("Base URL, for one run of an app that you start yourself"),
        *(command(base_url(path, f"/r/{row.id}")) for path in by_upstream.values()),
    ]
    if waiting:
        return card("Waiting for your app", html.Div(guide, className="body stack"))
    folded = [html.Summary("How to run this fork"), html.Div(guide, className="stack")]
    return html.Details(folded, className="card fold guide")


def _command(row: SessionRow, steps: Sequence[StepRecord]) -> list[Children]:
    """A variable is set where the command would not by itself send the app's calls where they went."""
    if row.forked_at is None or not (flags := _flags(row.id)):
        return []
    paths = {
        name: path for step in steps for name, path in paths_for(step).items() if path not in _BY_DEFAULT
    }
    variables = [f"{name}={shlex.quote(base_url(path[1:]))}" for name, path in paths.items()]
    variables += ["STEPTAPE_TOKEN=TOKEN"] * context.visitor().is_signed_in
    words = [
        "steptape",
        "fork",
        row.replay_of or "",
        *flags,
        "--url",
        server_url(),
        "--",
        "python",
        "agent.py",
    ]
    return [
        html.H3("Command, which makes a new fork each time"),
        command(" \\\n".join([*variables, shlex.join(words)])),
    ]


def _flags(fork_id: str) -> list[str]:
    try:
        return list(context.api().call("GET", f"/api/replays/{fork_id}/flags"))
    except NotFoundError:  # A re-run has none, nor has a fork whose edits [redact] kept out of the store.
        return []
