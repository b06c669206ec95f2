"""The scenes, and the run of them."""

import threading
import tomllib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import httpx

from steptape.cli.demo import everyday, guarded, team, weather_server
from steptape.cli.demo.stage import Scene, Stage
from steptape.cli.scripted import Answer, Provider
from steptape.cli.serving import dashboard
from steptape.proxy.relay.upstreams import BUILT_IN_URLS
from steptape.proxy.serving.server import Server
from steptape.proxy.settings import Settings

SCENES = (
    Scene("Weather in two cities", everyday.weather),
    Scene("A revenue question, answered by SQL", everyday.revenue),
    Scene("A meeting room, in five steps", everyday.meeting_room),
    Scene("A runaway loop, stopped by its limit", everyday.runaway),
    Scene("Named queries, and a DROP TABLE denied", guarded.database),
    Scene("A coordinator with three agents, MCP and a skill", team.team, set_up=weather_server.set_up),
    Scene("An e-mail that waits for approval", guarded.email, waits=True),
)


@contextmanager
def demo_server(stage: Stage, data: Path, port: int) -> Iterator[Server]:
    """It reads none of the user's settings, and every upstream is the scripted provider."""
    with ExitStack() as stack:
        provider = stack.enter_context(Provider(stage.script))
        values = tomllib.loads(files(__package__).joinpath("steptape.toml").read_text(encoding="utf-8"))
        values["upstreams"] = {name: {"url": provider.url, "ask_usage": True} for name in BUILT_IN_URLS}
        for scene in SCENES:
            values |= scene.set_up(stack) if scene.set_up else {}
        server = stack.enter_context(Server(Settings(**values, data=data, port=port), dashboard))
        stage.url = server.url
        yield server


def play_scenes(stage: Stage, report: Callable[[Scene, Answer], None]) -> None:
    """Returns when all have ended but those that wait for a person, which go on in the background."""

    def play(scene: Scene) -> None:
        report(scene, scene.play(stage))

    def play_until_stopped(scene: Scene) -> None:
        with suppress(httpx.TransportError):
            play(scene)

    for scene in SCENES:
        if scene.waits:
            threading.Thread(target=play_until_stopped, args=(scene,), daemon=True).start()
    with ThreadPoolExecutor(len(SCENES)) as pool:
        list(pool.map(play, [scene for scene in SCENES if not scene.waits]))
