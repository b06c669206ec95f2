"""Rebuilds history that the provider held, since it may have dropped it, or added to it, by now."""

from collections.abc import Sequence

from msgspec import Struct

from steptape.tracer import jsontext
from steptape.tracer.behaviour import read_reply
from steptape.tracer.conversation import Reply, Request
from steptape.tracer.formats.base import Document, WireFormat
from steptape.tracer.matching import read_request, wire_for
from steptape.tracer.records import StepRecord


class _Round(Struct, frozen=True):
    body: bytes
    request: Request
    reply: Reply


def with_history(
    wire: WireFormat, document: Document, request: Request, steps: Sequence[StepRecord]
) -> Document | None:
    """None unless `steps`, given with their exchanges, hold the whole of that history."""
    rounds = [found for step in steps if (found := _round(wire, step))]
    earlier = _earlier(request, rounds)
    if earlier is None:
        return None
    return wire.inline_history(document, [(jsontext.loads_exact(one.body), one.reply) for one in earlier])


def _round(wire: WireFormat, step: StepRecord) -> _Round | None:
    exchange = step.exchange
    if not (exchange and exchange.app_response and wire_for(exchange.method, exchange.path) is wire):
        return None
    request = read_request(wire, exchange.path, exchange.body)
    reply = read_reply(wire, exchange.app_response)
    return _Round(exchange.body, request, reply) if request and not reply.error else None


def _earlier(request: Request, rounds: Sequence[_Round]) -> list[_Round] | None:
    if request.conversation:
        return [one for one in rounds if one.request.conversation == request.conversation]
    by_reply = {one.reply.id: one for one in rounds}
    chain: list[_Round] = []
    while request.continues:
        if (previous := by_reply.pop(request.continues, None)) is None:
            return None
        chain.insert(0, previous)
        request = previous.request
    return chain
