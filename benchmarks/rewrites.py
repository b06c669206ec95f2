"""What apps do to a conversation before they send it. Messages are in the shape of Chat Completions."""

import random
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from benchmarks.text import prose

Message = dict[str, Any]
Messages = list[Message]
"""The system prompt, and then the rest."""

WINDOW = 6
CLOSING = "Decide on the next step. Call a tool, or else answer briefly."
_NAMES = ("Ana Silva", "Bo Chen", "Dara Okafor", "Eli Cohen", "Mia Novak")
_OPENING_TIME = datetime(2026, 3, 2, 9, tzinfo=UTC)


@cache
def _library() -> list[str]:
    """Few enough that different runs retrieve the same ones."""
    chance = random.Random(0)
    return [prose(chance, chance.randint(150, 500)) for _ in range(40)]


def _passages(chance: random.Random) -> str:
    return "\n\n".join(chance.sample(_library(), 3))


def _tagged_passages(chance: random.Random) -> str:
    tag = chance.choice(("context", "documents", "search_results"))
    return f"<{tag}>\n{_passages(chance)}\n</{tag}>"


def _clock(chance: random.Random) -> str:
    return f"The time is {_OPENING_TIME + timedelta(seconds=chance.randrange(10**5)):%Y-%m-%d %H:%M:%S} UTC."


def _name(chance: random.Random) -> str:
    return f"The supervisor on duty is {chance.choice(_NAMES)}."


def _reminder(chance: random.Random) -> str:
    return f"<system-reminder>\n{chance.randrange(10**5)} tokens are left. Be brief.\n</system-reminder>"


def _latest(messages: Messages, *roles: str) -> int:
    """Its index, or 0 if there is none."""
    return max((at for at, message in enumerate(messages) if message["role"] in roles), default=0)


Rewrite = Callable[[Messages, random.Random], Messages]


def _add(make: Callable[[random.Random], str], *roles: str, before: bool = False) -> Rewrite:
    """Put text on the newest message of these roles."""

    def rewrite(messages: Messages, chance: random.Random) -> Messages:
        at = _latest(messages, *roles)
        if messages[at]["role"] not in roles:
            return messages
        parts = [messages[at]["content"], make(chance)]
        text = "\n\n".join(parts[::-1] if before else parts)
        return [*messages[:at], messages[at] | {"content": text}, *messages[at + 1 :]]

    return rewrite


def _elide(messages: Messages, _: random.Random) -> Messages:
    def shorten(message: Message) -> Message:
        text = message["content"] or ""
        if message["role"] == "tool" or (message["role"] == "user" and text.startswith("Observation:")):
            return message | {"content": f"Old output ({len(text)} characters omitted)"}
        return message

    at = _latest(messages, "assistant")
    return [*map(shorten, messages[:at]), *messages[at:]]


def _keep_last_pair(messages: Messages, _: random.Random) -> Messages:
    return messages[:2] + messages[max(2, _latest(messages, "assistant")) :]


def _keep_window(messages: Messages, _: random.Random) -> Messages:
    start = max(1, len(messages) - WINDOW)
    while messages[start]["role"] == "tool":  # Providers refuse a result that comes without its call.
        start -= 1
    return messages[:1] + messages[start:]


def _summarise(messages: Messages, chance: random.Random) -> Messages:
    """As a model's summary would, it shares words with what it replaces, and no sentence."""
    at = _latest(messages, "assistant")
    if at <= 2:
        return messages
    said = " ".join(message["content"] or "" for message in messages[1:at]).split()
    summary = " ".join(chance.sample(said, min(40, len(said))))
    return [messages[0], {"role": "user", "content": f"The conversation so far: {summary}"}, *messages[at:]]


def _close(messages: Messages, _: random.Random) -> Messages:
    return [*messages, {"role": "user", "content": CLOSING}]


# They apply in this order, however they are listed.
REWRITES: dict[str, Rewrite] = {
    "elided": _elide,
    "summary": _summarise,
    "last-pair": _keep_last_pair,
    "window": _keep_window,
    "passages-before": _add(_passages, "user", before=True),
    "passages-after": _add(_passages, "user"),
    "tagged-before": _add(_tagged_passages, "user", before=True),
    "tagged-after": _add(_tagged_passages, "user"),
    "reminder": _add(_reminder, "user", "tool"),
    "closing": _close,
    "system-clock": _add(_clock, "system", before=True),
    "system-name": _add(_name, "system"),
    "system-passages": _add(_passages, "system"),
}
NUMBERED_IDS = "numbered-ids"
"""This one is the provider's doing, so it changes replies too: see `number_calls`."""
_GROUPS = {
    "none": (),
    "system": ("system-clock", "system-name", "system-passages"),
    "all": tuple(REWRITES),
}
NAMES = (*_GROUPS, *REWRITES, NUMBERED_IDS)


def expand(combination: str) -> set[str]:
    """The single rewrites in a combination such as `system+window`."""
    names = combination.split("+")
    if unknown := [name for name in names if name not in NAMES]:
        raise ValueError(f"there is no rewrite {unknown[0]!r}. Choose from: {', '.join(NAMES)}")
    return {each for name in names for each in _GROUPS.get(name, (name,))}


def rewrite(messages: Messages, names: Collection[str], chance: random.Random) -> Messages:
    """What is sent in place of `messages`, which stay as they are."""
    for name, change in REWRITES.items():
        if name in names:
            messages = change(messages, chance)
    return messages


def number_calls(messages: Messages) -> Messages:
    """The whole run with ids as Kimi gives them, which count from 0 in each conversation."""
    numbered: Messages = []
    ids: dict[str, str] = {}
    count = 0
    for message in messages:
        calls = []
        for call in message.get("tool_calls") or ():
            ids[call["id"]] = f"functions.{call['function']['name']}:{count}"
            calls.append(call | {"id": ids[call["id"]]})
            count += 1
        if message["role"] == "tool":
            numbered.append(message | {"tool_call_id": ids[message["tool_call_id"]]})
        else:
            numbered.append(message | {"tool_calls": calls} if calls else message)
    return numbered
