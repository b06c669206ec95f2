"""Text that leaves one agent and may show up in another's first request.

A wrong merge is worse than a missed one, so a match must be recent, new to the conversation, and unique.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from steptape.proxy.grouping.turns import typed_text, typed_texts
from steptape.tracer import jsontext
from steptape.tracer.conversation import Reply, Request, ToolCall
from steptape.tracer.errors import UnreadableError
from steptape.tracer.hashing import fingerprint
from steptape.tracer.tool_names import handoff_target

Evidence = Literal["tool_argument", "handoff", "quoted_call", "previous_answer"]

RECENT_S = 60
_KEPT_LENGTH = 200
_WHOLE_LENGTH = 8
_PART_LENGTH = 20
_ID_LENGTH = 8
_SEARCHED_LENGTH = 50_000
_NAMING_ARGUMENTS = ("subagent_type", "coworker", "agent_name", "agent")
_TASK_IN_CODE = re.compile(r"""\b(\w{1,60})\(\s*task\s*=\s*f?("{1,3}|'{1,3})((?:(?!\2)[^\\{]){1,200})""")


class Offer(Struct, frozen=True, gc=False, array_like=True):
    step_id: str
    session_id: str
    at: float
    evidence: Evidence
    text: str
    must_be_whole: bool
    """It is too short, or too common, to count as part of a longer message."""
    maker: int
    """The prompt and tools of the agent that made it. A twin of that agent is another run."""
    opening: int
    """The first user message of the conversation that made it."""
    name: str | None = None


class Match(Struct, frozen=True):
    offer: Offer
    speaker: str | None
    """The name that the request gives to the agent that it quotes."""


def offers_in(
    request: Request, reply: Reply, step_id: str, session_id: str, maker: int, at: float
) -> Iterator[Offer]:
    prompts = typed_texts(request.messages)
    opening = fingerprint(prompts[:1])

    def offer(evidence: Evidence, text: str, whole: bool = False, name: str | None = None) -> Offer:
        return Offer(step_id, session_id, at, evidence, text, whole, maker, opening, name)

    def is_telling(text: str) -> bool:
        return len(text) >= _PART_LENGTH and not any(text in prompt for prompt in (request.system, *prompts))

    calls = reply.message.calls
    if not calls and is_telling(answer := _kept(reply.message.text)):
        yield offer("previous_answer", answer)
    # An agent that acts by writing code calls another as a function.
    for name, _, task in (
        _TASK_IN_CODE.findall(reply.message.text)[:8] if "task" in reply.message.text else ()
    ):
        if is_telling(task := _kept(task)):
            yield offer("tool_argument", task, name=name)
    for call in calls[:8]:
        if target := handoff_target(call.name, call.arguments):
            yield offer("handoff", target, name=target)
        task, name = _task_of(call)
        if len(task) >= _WHOLE_LENGTH:
            # A path or URL is long, yet many runs may mention it.
            is_prose = task.count(" ") >= 2 or not task.isascii()
            yield offer("tool_argument", task, not (is_prose and is_telling(task)), name)
    # A summariser quotes older calls too, and may leave out the newest.
    if calls and len(calls[0].id or "") >= _ID_LENGTH:
        yield offer("quoted_call", calls[0].id or "")


def matches_in(request: Request, offers: Iterable[Offer], maker: int, now: float) -> list[Match]:
    """The offers, given newest first, that this request takes up."""
    said = [(text, message.name) for message in request.messages if (text := typed_text(message))]
    opening = fingerprint([text for text, _ in said[:1]])
    places = [(_searched(text), name) for text, name in [*said[-8:], (request.system, None)]]
    everything = "\n".join([text for text, _ in places])
    found = []
    for offer in offers:
        if now - offer.at > RECENT_S:
            break
        if offer.maker == maker and (offer.evidence != "previous_answer" or offer.opening == opening):
            continue
        if offer.text not in everything:
            continue
        if offer.evidence == "handoff" and (offer.opening != opening or len(said) < 2):
            continue
        for text, name in places:
            if (_kept(text) == offer.text) if offer.must_be_whole else (offer.text in text):
                speaks = offer.evidence in ("previous_answer", "handoff") and name != "user"
                found.append(Match(offer, name if speaks else None))
                break
    return found


def the_only(matches: Sequence[Match]) -> Match | None:
    """The newest match, provided that all point to one session."""
    return matches[0] if len({match.offer.session_id for match in matches}) == 1 else None


def _kept(text: str) -> str:
    return text.lstrip()[:_KEPT_LENGTH].rstrip()


def _searched(text: str) -> str:
    half = _SEARCHED_LENGTH // 2
    return text if len(text) <= _SEARCHED_LENGTH else text[:half] + text[-half:]


def _task_of(call: ToolCall) -> tuple[str, str]:
    """The longest text among the arguments, and the name of the agent that would receive it."""
    try:
        arguments: Any = jsontext.loads(call.arguments)
    except UnreadableError:
        arguments = None
    if not isinstance(arguments, dict):
        return _kept(call.arguments), call.name
    texts = {key: value for key, value in arguments.items() if isinstance(value, str)}
    name = next((texts[key] for key in _NAMING_ARGUMENTS if texts.get(key)), call.name)
    return _kept(max(texts.values(), key=len, default="")), name[:60]
