"""The keys under which a reply is filed, and those that a later request looks it up by."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from steptape.tracer import react
from steptape.tracer.conversation import Message, Reply, Request, ToolCall
from steptape.tracer.hashing import call_signature, fingerprint, history_fingerprint

# Frameworks insert assistant messages that no model wrote, so the last one is not always ours.
_REPLIES_TRIED = 3
_CALLS_FILED = 8
# Shorter ids, such as call_0, are reused from one conversation to the next.
_UNIQUE_ID_LENGTH = 16
_TELLING_TEXT_LENGTH = 24


class Lookup(Struct, frozen=True, gc=False):
    key: int
    linked_by: str
    reply_index: int = -1
    """Which message repeats the reply; -1 where the provider holds the history."""
    inferred: bool = False
    """Weak evidence, which counts only for a recent reply that nothing has continued."""
    if_continued: "Lookup | None" = None
    """Preferred to a reply that was continued before: a sliding window can look like an older start."""


def opening_key(request: Request, scope: str, sender: str) -> int:
    return fingerprint("opening", scope, sender, request.system, history_fingerprint(request.messages))


def reply_keys(request: Request, reply: Reply, scope: str, sender: str) -> list[int]:
    """`scope` keeps apart requests that may never link. `sender` only breaks ties."""
    keys = [_call_key(call, scope) for call in reply.message.calls[:_CALLS_FILED] if call.id]
    if request.stored and reply.id:
        keys.append(fingerprint("reply", scope, reply.id))
    if request.conversation:
        keys.append(fingerprint("conversation", scope, request.conversation))
    if request.continues or request.conversation:
        return keys
    history, gist = history_fingerprint(request.messages), _gist(reply.message)
    for call_id in {_first_id(reply.message), None}:  # a client may drop the provider's ids
        keys.append(_exact_key(request, history, gist, call_id, scope, sender))
    keys.append(fingerprint("history", scope, history, gist))
    keys.append(_exact_key(request, history, None, None, scope, sender))
    if (recent := _recent_key(request.messages, reply.message, gist, scope, sender)) is not None:
        keys.append(recent)
    return keys


def lookups(request: Request, scope: str, sender: str) -> Iterator[Lookup]:
    """Strongest first. It is lazy because the first nearly always finds the reply."""
    if request.continues:
        yield Lookup(fingerprint("reply", scope, request.continues), "previous_response_id")
    if request.conversation:
        yield Lookup(fingerprint("conversation", scope, request.conversation), "conversation")
    messages = request.messages
    replies = (index for index in reversed(range(len(messages))) if messages[index].role == "assistant")
    for index in islice(replies, _REPLIES_TRIED):
        yield from _lookups_of_reply(request, index, scope, sender)


def _lookups_of_reply(request: Request, index: int, scope: str, sender: str) -> Iterator[Lookup]:
    before, message = request.messages[:index], request.messages[index]
    history, gist, call_id = history_fingerprint(before), _gist(message), _first_id(message)
    if call_id:
        yield Lookup(_exact_key(request, history, gist, call_id, scope, sender), "tool_call_id", index)
    key = _recent_key(before, message, gist, scope, sender)
    recent = None if key is None else Lookup(key, "recent_history", index, inferred=True)
    exact = _exact_key(request, history, gist, None, scope, sender)
    yield Lookup(exact, "history", index, if_continued=None if message.calls else recent)
    for call in message.calls[:_CALLS_FILED]:
        if call.id:
            yield Lookup(_call_key(call, scope), "tool_call_id", index)
    yield Lookup(fingerprint("history", scope, history, gist), "history", index)
    if recent:
        yield recent
    yield Lookup(_exact_key(request, history, None, None, scope, sender), "same_prompt", index, inferred=True)


def _gist(reply: Message) -> int:
    """What every framework keeps of a reply. Some drop the text beside calls, or all calls but one."""
    if calls := reply.calls:
        return call_signature(calls[0])
    return fingerprint("".join(react.without_observation(reply.text).split()))


def _first_id(reply: Message) -> str | None:
    calls = reply.calls
    return calls[0].id if calls else None


def _exact_key(
    request: Request, history: int, gist: int | None, call_id: str | None, scope: str, sender: str
) -> int:
    return fingerprint("exact", scope, sender, request.system, history, gist, call_id)


def _call_key(call: ToolCall, scope: str) -> int:
    is_unique = len(call.id or "") >= _UNIQUE_ID_LENGTH
    return fingerprint("call", scope, call.id, None if is_unique else call_signature(call))


def _recent_key(before: Sequence[Message], reply: Message, gist: int, scope: str, sender: str) -> int | None:
    """For a history that was cut or edited: the reply and the one message before it."""
    if not before:
        return None
    prompt = "".join([before[-1].text.strip(), *(result.text for result in before[-1].results)])
    if not reply.calls and len(prompt) + len(reply.text) < _TELLING_TEXT_LENGTH:
        return None
    return fingerprint("recent", scope, sender, prompt, gist)
