"""What a script is given, and what it can answer."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    """Text is sent as it is, valid or not, wherever the format carries arguments as text."""
    id: str | None = None
    """Made up when it is None, except by Gemini, which then sends none."""

    @property
    def text(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(self.arguments, ensure_ascii=False)

    @property
    def values(self) -> Any:
        return json.loads(self.arguments or "{}") if isinstance(self.arguments, str) else self.arguments


@dataclass(frozen=True)
class Tokens:
    input: int
    """With the cached ones."""
    output: int
    """With the reasoning ones."""
    cached: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Say:
    """A model's reply, in whichever format was asked. With an error `status`, `text` is the message."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    usage: Tokens | None = None
    """By default, a token for every four bytes."""
    delay: float = 0
    """Seconds before the first byte."""
    duration: float = 0
    """Seconds from the first byte to the last."""
    status: int = 200


@dataclass(frozen=True)
class Raw:
    """Hand-made bytes. Among the chunks, an Event is waited for and a number is slept.

    The status and headers go out with the first bytes, so an Event in front holds them back too.
    The body is chunked, unless `headers` has a content-length.
    """

    chunks: Sequence[bytes | threading.Event | float] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    cut: bool = False
    """Break the connection after the last chunk, without ending the body."""


@dataclass(frozen=True)
class Entry:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: Sequence[Call] = ()


@dataclass
class Asked:
    """One request to the provider. `api` is None, and the rest empty, unless it is a model call."""

    method: str
    path: str
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes
    api: str | None = None
    model: str = ""
    stream: bool = False
    system: str = ""
    tools: Sequence[str] = ()
    entries: Sequence[Entry] = ()
    """The whole conversation, with the part that the provider held."""
    sent: bytes = b""
    """The reply's body, as far as it has been written."""
    hung_up: threading.Event = field(default_factory=threading.Event)
    """Set if the caller left before the reply's end."""

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def query(self) -> str:
        """The latest user message."""
        return next((entry.text for entry in reversed(self.entries) if entry.role == "user"), "")

    @property
    def results(self) -> list[str]:
        """The tool results since the latest user message."""
        return [entry.text for entry in self._turn() if entry.role == "tool"]

    @property
    def step(self) -> int:
        """How many rounds of tool calls have been answered since the latest user message."""
        roles = [entry.role for entry in self._turn()]
        return sum(pair == ("assistant", "tool") for pair in pairwise(roles))

    def _turn(self) -> Sequence[Entry]:
        starts = [index for index, entry in enumerate(self.entries) if entry.role == "user"]
        return self.entries[max(starts, default=0) :]


Script = Callable[[Asked], Say | Raw]


def in_order(*replies: Say | Raw) -> Script:
    """Each turn of each conversation gets these replies, one a step. The last one repeats."""
    return lambda asked: replies[min(asked.step, len(replies) - 1)]
