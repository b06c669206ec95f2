"""An app whose history can be rewritten in any wire format, and whose test says each reply of the model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from steptape.cli.scripted.dialects import DIALECTS
from steptape.cli.scripted.wire import Result
from tests.support import Answer, Call, Proxy, Say, Tokens

CAP = 5
APP_TOKENS = ("north-app-token", "south-app-token")
TOKENS = {
    "token": "the-admin-token",
    "tokens": [{"name": token[:5], "token": token, "role": "app"} for token in APP_TOKENS],
}
WALLS = ("user", "pin", "token")


@dataclass(frozen=True)
class User:
    text: str


@dataclass(frozen=True)
class Model:
    text: str
    calls: Sequence[Call] = ()
    as_received: dict = field(default_factory=dict)
    """By API, the very items that came. Any other API gets the reply written anew."""


@dataclass(frozen=True)
class Results:
    results: Sequence[Result]


@dataclass(frozen=True)
class Prompt:
    system: str
    history: list[User | Model | Results]


@dataclass(repr=False)
class App:
    """One conversation. `history` is what happened; each request holds what `rewrites` make of it."""

    proxy: Proxy
    api: str = "chat"
    user: str | None = None
    pin: str | None = None
    token: str | None = None
    tags: str | None = None
    key: str = "shared-key"
    system: str = "Help the customer."
    tools: Sequence[Callable] = ()
    stream: bool = False
    extra: dict = field(default_factory=dict)
    rewrites: Sequence[Callable[[Prompt], Prompt]] = ()
    history: list = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)

    def ask(self, text, reply="Noted."):
        self.history.append(User(text))
        return self.send(reply)

    def give(self, result, reply="Noted."):
        """Answer each call of the last reply with `result`."""
        calls = next(message for message in reversed(self.history) if isinstance(message, Model)).calls
        self.history.append(Results([Result(call, result) for call in calls]))
        return self.send(reply)

    def send(self, reply="Noted."):
        """`reply` is text, a `Call`, a `Say`, a `Raw` or a script."""
        reply = Say(reply) if isinstance(reply, str) else reply
        reply = Say(calls=[reply]) if isinstance(reply, Call) else reply
        self.proxy.provider.script = reply if callable(reply) else lambda asked: reply
        prompt = Prompt(self.system, self.history)
        for rewrite in self.rewrites:
            prompt = rewrite(prompt)
        agent = self.proxy.agent(
            self.api,
            system=prompt.system,
            history=[item for message in prompt.history for item in self._items(message)],
            headers=self.headers,
            **{name: getattr(self, name) for name in ("key", "tools", "stream", "extra")},
        )
        sent = len(agent.history)
        answer = agent.read(self.proxy.http.send(agent.request()))
        if answer.error is None:
            self.history.append(Model(answer.text, answer.calls, {self.api: agent.history[sent:]}))
        self.answers.append(answer)
        return answer

    def copy(self, **changes):
        """Another app that has the same history."""
        return replace(self, **{"history": list(self.history), "answers": []} | changes)

    @property
    def headers(self):
        labels = {"user": self.user, "session": self.pin, "token": self.token, "tags": self.tags}
        return {f"x-steptape-{name}": value for name, value in labels.items() if value}

    @property
    def sessions(self):
        return {answer.session for answer in self.answers}

    @property
    def session(self):
        assert len(self.sessions) == 1, f"the run is split: {[answer.session for answer in self.answers]}"
        return self.answers[0].session

    @property
    def statuses(self):
        return [answer.status for answer in self.answers]

    def _items(self, message):
        dialect = DIALECTS[self.api]
        if isinstance(message, User):
            return [dialect.user(message.text)]
        if isinstance(message, Results):
            return dialect.results(message.results)
        say = Say(message.text, message.calls)
        return message.as_received.get(self.api) or dialect.output(dialect.reply(say, Tokens(0, 0), ""))


def walled_pair(guarded, wall, topic, **options):
    """Two apps that differ in nothing but their user, their pin or their token."""
    values = APP_TOKENS if wall == "token" else (f"{topic}-a", f"{topic}-b")
    return [App(guarded, **{"token": APP_TOKENS[0], wall: value} | options) for value in values]


def declared(name, description=""):
    """A tool for a request to list."""

    def tool():
        raise NotImplementedError

    tool.__name__, tool.__doc__ = name, description
    return tool


def step_of(proxy, step_id):
    [row] = proxy.sql(f"SELECT * FROM steps WHERE id = '{step_id}'")
    return row


def session_of(proxy, session_id):
    """Its row, or None."""
    return next(iter(proxy.sql(f"SELECT * FROM sessions WHERE id = '{session_id}'")), None)


def column(proxy, name, session_id, view="steps"):
    rows = proxy.sql(f"SELECT {name} FROM {view} WHERE session_id = '{session_id}' ORDER BY started_at")
    return [row[name] for row in rows]


def results_in(proxy, session_id):
    """Without the object that Gemini puts round each."""
    texts = column(proxy, "tool_result", session_id, "tool_calls")
    return [json.loads(text)["result"] if (text or "").startswith('{"result"') else text for text in texts]
