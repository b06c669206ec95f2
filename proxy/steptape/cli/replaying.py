"""Runs a user's program as a replay or a fork."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from steptape.cli.child import run_child
from steptape.client.api import ControlClient
from steptape.client.channel import Channel
from steptape.client.clouds.base import Launch
from steptape.client.replays import ReplayDetails
from steptape.client.routing import Routing


class Outcome(Struct, frozen=True):
    session: str
    """The new one."""
    exit_code: int
    details: ReplayDetails


def run_replay(
    api: ControlClient,
    routing: Routing,
    session: str,
    command: Sequence[str],
    fields: Mapping[str, Any],
    run: Callable[[Launch], int] = run_child,
) -> Outcome:
    """`fields` are those of POST /api/replays. If the server refuses them, this raises and nothing runs."""
    new = api.create_replay(session, upstreams=routing.upstreams, **fields)
    exit_code = run(launch_for(api, routing, new.id, command))
    return Outcome(new.session, exit_code, api.replay_details(new.id))


def launch_for(api: ControlClient, routing: Routing, replay_id: str, command: Sequence[str]) -> Launch:
    details = api.replay_details(replay_id)
    launch = Launch(api, Channel(api.url, f"/r/{replay_id}", api.token), routing, command, details.routes)
    launch.notes += details.warnings()
    return launch
