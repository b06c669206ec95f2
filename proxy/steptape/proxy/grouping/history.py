"""A request's messages as fingerprints that survive what apps do to a history. No I/O."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice

from msgspec import Struct

from steptape.proxy.grouping.sender import Sender
from steptape.proxy.values.placement import Past
from steptape.tracer import react
from steptape.tracer.conversation import Message, Request
from steptape.tracer.hashing import call_signature, fingerprint, history_fingerprint
from steptape.tracer.variation import Kind, is_random_id, stable, stable_fingerprint

# Numbers stay: "You are worker 1" and "You are worker 2" are two agents.
_VARIES_IN_PROMPT = ~(Kind.COUNTERS | Kind.REASONING)
_DECORATIONS = Kind.REMINDERS | Kind.PASSAGES
_GIST_LENGTH = 120
_TELLING_LENGTH = 24
_FIRST, _LATEST, _REMEMBERED = 2, 12, 22
_PROMPT_MESSAGES, _EXAMPLES = 3, 16
_EDGE_LENGTH, _LABEL_LENGTH = 2000, 24


class Wording(Struct, frozen=True, gc=False):
    """What frameworks keep of a reply. Some drop its thinking, the text beside calls, or its end."""

    gist: int
    """Of its first call, or else of how its text starts."""
    exact: int
    """Of its first call, or else of its whole text."""
    text: int
    is_telling: bool
    """It says more than "OK"."""

    @classmethod
    def of(cls, reply: Message) -> "Wording":
        words = "".join(react.without_observation(without(reply.text, Kind.REASONING)).split())
        text = fingerprint(words)
        if calls := reply.calls:
            return cls(signature := call_signature(calls[0]), signature, text, True)
        return cls(fingerprint(words[:_GIST_LENGTH]), text, text, len(words) >= _TELLING_LENGTH)


def without(text: str, blocks: Kind) -> str:
    return stable(text, blocks) if "<" in text else text


class Said:
    """One request. Each fingerprint is worked out when it is first needed, and most never are."""

    def __init__(self, request: Request, sender: Sender) -> None:
        self.request, self.sender, self.messages = request, sender, request.messages
        self.system_hash = fingerprint(request.system)
        self.stable_system_hash = stable_fingerprint(request.system, _VARIES_IN_PROMPT)
        self.tools_hash = fingerprint(request.tools)
        self._marks: dict[int, int] = {}
        self._quotes: dict[int, Quote] = {}

    @property
    def agent_fingerprint(self) -> int:
        return self.stable_system_hash ^ self.tools_hash

    def replies_before(self, end: int) -> Iterable[int]:
        """The indexes of the assistant messages, newest first."""
        return (index for index in reversed(range(end)) if self.messages[index].role == "assistant")

    def quote(self, index: int) -> "Quote":
        if index not in self._quotes:
            self._quotes[index] = Quote(self, index)
        return self._quotes[index]

    def mark(self, index: int) -> int:
        """A message's fingerprint, without what an app puts on it for one request only."""
        if index not in self._marks:
            message = self.messages[index]
            if message.role == "assistant":
                mark = self.quote(index).wording.gist
            elif results := message.results:
                mark = fingerprint([without(result.text, Kind.REMINDERS).strip() for result in results])
            else:
                mark = fingerprint(self.bare_text(index) or message.parts)
            self._marks[index] = mark
        return self._marks[index]

    def bare_text(self, index: int) -> str:
        return without(self.messages[index].text, _DECORATIONS).strip()

    def prompt_before(self, end: int) -> tuple[int, ...]:
        """The messages that a reply at `end` answered, newest first, and their first and last lines.

        Retrieved text without tags comes before or after what the user typed, and leaves one edge as it was.
        """
        marks = []
        for index in islice(reversed(range(end)), _PROMPT_MESSAGES):
            if self.messages[index].role == "assistant":
                break
            marks.append(self.mark(index))
            if not self.messages[index].results:
                marks += map(fingerprint, _edges(self.bare_text(index)))
        return tuple(dict.fromkeys(marks))

    def anchor_before(self, end: int) -> int:
        """The reply before the one at `end`, or else the prompt."""
        return self.mark(next(iter(self.replies_before(end)), end - 1)) if end else 0

    def past(self, earlier: Past | None, known: int) -> Past:
        """`earlier` is that of the reply that it continues. It has the first `known` messages already."""
        end, sender = len(self.messages), self.sender
        fresh = [self.mark(index) for index in compared(end) if index >= known]
        seen = [*(earlier.seen if earlier else ()), *fresh]
        latest = [*dict.fromkeys(reversed(seen[_FIRST:]))][:_REMEMBERED]
        examples = (
            earlier.examples if earlier else map(self.mark, islice(self.replies_before(end), _EXAMPLES))
        )
        return Past(
            history=history_fingerprint(self.messages),
            anchor=self.anchor_before(end),
            seen=(*seen[:_FIRST], *reversed(latest)),
            prompt=self.prompt_before(end),
            examples=tuple(examples),
            key_hash=sender.key_hash,
            pin=sender.pin,
            is_named=sender.user is not None,
        )


class Quote:
    """An assistant message of a request, which may repeat a reply that Steptape relayed."""

    def __init__(self, said: Said, index: int) -> None:
        self._messages, self._index = said.messages, index
        self.message = said.messages[index]
        self.wording = Wording.of(self.message)
        self.call_ids = [call.id for call in self.message.calls if call.id]

    @cached_property
    def history(self) -> int:
        return history_fingerprint(self._messages[: self._index])

    @cached_property
    def random_ids(self) -> frozenset[str]:
        return frozenset(filter(is_random_id, self.call_ids))


def compared(end: int) -> Sequence[int]:
    """Of the messages before `end`, those that tell two conversations apart at a bounded cost."""
    return [*range(min(_FIRST, end)), *range(max(_FIRST, end - _LATEST), end)]


def _edges(text: str) -> list[str]:
    """Each also without a label such as "Question: "."""
    lines = [text[:_EDGE_LENGTH].partition("\n")[0].strip(), text[-_EDGE_LENGTH:].rpartition("\n")[2].strip()]
    parted = [line.partition(": ") for line in lines]
    return list(filter(None, [*lines, *(rest for label, _, rest in parted if len(label) <= _LABEL_LENGTH)]))
