"""What a scene is played on."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from steptape.cli.scripted import Agent, Answer, Asked, Raw, Say, Script, in_order

UNSCRIPTED = Say(
    "This is `steptape demo`, whose models are scripted. Use `steptape serve` for your own app.", status=400
)


class Stage:
    """Holds each query's scripted replies. With `pace` 0, nothing waits."""

    def __init__(self, pace: float) -> None:
        self.url = ""
        self.pace = pace
        self._scripts: dict[str, Script] = {}

    def agent(
        self, api: str, model: str, system: str, *tools: Callable[..., Any], stream: bool = True
    ) -> Agent:
        return Agent(self.url, api, stream, tools, system, model, key="demo-key")

    def play(self, agent: Agent, query: str, *replies: Say) -> Answer:
        """Run one turn, in which the model gives these replies in order."""
        self._scripts[query] = in_order(*map(self._timed, replies))
        return agent.run(query)

    def work(self, seconds: float) -> None:
        """A tool takes its time."""
        time.sleep(seconds * self.pace)

    def script(self, asked: Asked) -> Say | Raw:
        return self._scripts.get(asked.query, in_order(UNSCRIPTED))(asked)

    def _timed(self, say: Say) -> Say:
        """About as fast as a small hosted model."""
        length = len(say.reasoning) + len(say.text) + sum(len(call.text) for call in say.calls)
        return replace(say, delay=(0.25 + length % 7 * 0.04) * self.pace, duration=length / 700 * self.pace)


@dataclass(frozen=True)
class Scene:
    title: str
    play: Callable[[Stage], Answer]
    """Gives the last reply that the scene's agent got."""
    waits: bool = False
    """It goes on only when a person decides."""
    set_up: Callable[[ExitStack], dict[str, Any]] | None = None
    """Starts what the scene needs before the proxy does, and gives the settings that it adds."""
