"""What apps do to a prompt before they send it, and the kinds of run that they do it to."""

import itertools
import re
from dataclasses import replace

from tests.grouping.apps import Model, Prompt, Results, User
from tests.support import Call, Say

_ticks = itertools.count()
_FACTS = (
    "Parcels to the islands leave by the morning ferry, unless the harbour is closed.",
    "A refund goes back to the card that paid, and takes up to a working week.",
    "Gift wrapping is free for books, and costs a little for anything larger.",
    "The shop keeps an uncollected order for a fortnight before sending it back.",
    "Members may change a delivery address until the label has been printed.",
    "Fragile goods travel in a second box, which is filled with paper.",
    "Invoices for firms are sent monthly, to the address given at registration.",
)


def _passages():
    tick = next(_ticks)
    return "\n".join(_FACTS[(tick + offset) % len(_FACTS)] for offset in (0, 1 + tick % 5))


def _last_reply(history):
    return max((at for at, message in enumerate(history) if isinstance(message, Model)), default=0)


def _on_newest(prompt, decorate):
    *older, newest = prompt.history
    if isinstance(newest, User):
        newest = User(decorate(newest.text))
    else:
        newest = Results([replace(result, value=decorate(result.text)) for result in newest.results])
    return replace(prompt, history=[*older, newest])


def clock(prompt):
    minutes, seconds = divmod(next(_ticks) % 3600, 60)
    return replace(prompt, system=f"It is 2026-03-02 09:{minutes:02}:{seconds:02}. {prompt.system}")


def system_passages(prompt):
    return replace(prompt, system=f"{prompt.system}\n\n{_passages()}")


def passages(prompt):
    return _on_newest(prompt, lambda text: f"{_passages()}\n\n{text}")


def tagged_passages(prompt):
    return _on_newest(prompt, lambda text: f"{text}\n\n<context>\n{_passages()}\n</context>")


def reminder(prompt):
    note = f"<system-reminder>{next(_ticks)} notes are open.</system-reminder>"
    return _on_newest(prompt, lambda text: f"{text}\n{note}")


def closing(prompt):
    return replace(prompt, history=[*prompt.history, User("Now choose what to do next.")])


def elided(prompt):
    def elide(message):
        if isinstance(message, Results):
            return Results([replace(result, value="(omitted)") for result in message.results])
        return User("(omitted)") if isinstance(message, User) else message

    history, at = prompt.history, max(1, _last_reply(prompt.history))
    return replace(prompt, history=[history[0], *map(elide, history[1:at]), *history[at:]])


def last_pair(prompt):
    history = prompt.history
    return replace(prompt, history=[history[0], *history[max(1, _last_reply(history)) :]])


def without_thinking(prompt):
    def strip(message):
        if not isinstance(message, Model):
            return message
        return Model(re.sub(r"(?s)<think>.*?</think>\s*", "", message.text), message.calls)

    return replace(prompt, history=list(map(strip, prompt.history)))


def window(prompt):
    kept = prompt.history[-3:]
    return replace(prompt, history=kept[1:] if isinstance(kept[0], Results) else kept)


def summary(prompt):
    if (at := _last_reply(prompt.history)) < 2:
        return prompt
    return Prompt(prompt.system, [User(f"So far, in short: {_passages()}"), *prompt.history[at:]])


_SINGLE = (
    *(clock, system_passages, passages, tagged_passages, reminder, closing),
    *(elided, last_pair, without_thinking, window, summary),
)
REWRITES = {rewrite.__name__: [rewrite] for rewrite in _SINGLE} | {
    "many": [without_thinking, elided, summary, passages, reminder, closing, system_passages, clock]
}
_SHELVES = ("atlases", "ballads", "cookery", "drama", "essays", "fables", "gardens", "history")


def _thinking(subject, step):
    return f"<think>Perhaps {subject} is among the {_SHELVES[step]}.</think>\n"


def tool_step(app, subject, step, *, numbered=False):
    call_id = f"functions.search:{step}" if numbered else None
    call = Call("search", {"title": subject, "shelf": _SHELVES[step]}, call_id)
    reply = Say(_thinking(subject, step), [call])
    return app.give(f"Not on shelf {step}.", reply) if step else app.ask(f"Find {subject}.", reply)


def numbered_tool_step(app, subject, step):
    return tool_step(app, subject, step, numbered=True)


def text_step(app, subject, step):
    """An agent with no tools on the wire, which is given each command's output as a user message."""
    reply = f"{_thinking(subject, step)}I will look further.\n```sh\ngrep {subject} {_SHELVES[step]}\n```"
    return app.ask(f"Observation: not on shelf {step}." if step else f"Find {subject}.", reply)


def chat_step(app, subject, step):
    reply = f"{_thinking(subject, step)}We have no {subject} among the {_SHELVES[step]}."
    return app.ask(f"Is {subject} with the {_SHELVES[step]}?", reply)


STYLES = {"tools": tool_step, "numbered": numbered_tool_step, "text": text_step, "chat": chat_step}
