"""The shortcuts for the usual shapes give what the full reading does."""

from steptape.tracer import jsontext
from steptape.tracer.formats import credentials, demand, registry
from steptape.tracer.formats.billing import bill_of
from steptape.tracer.formats.bills import openai
from steptape.tracer.formats.chat.deltas import Choice
from tests.support.corpus import PARSED_APIS, body_of, cases, needs_corpus


def readings():
    for case in cases():
        for exchange in case["exchanges"]:
            route = exchange["request"]["path"].partition("?")[0]
            if exchange["api"] in PARSED_APIS and (wire := registry.for_request("POST", route)):
                document = jsontext.loads(body_of(exchange["request"]))
                reader = wire.reader(exchange["response"]["status"])
                frames = [*reader.feed(body_of(exchange["response"])), *reader.close()]
                asked = demand.demand_of(wire.parse_request(route, document), document, {})
                reply = reader.reply()
                yield (
                    asked,
                    credentials.credentials_in(document),
                    frames,
                    reply,
                    bill_of(wire, reply, document),
                )


@needs_corpus
def test_recorded_traffic_reads_the_same_without_them(monkeypatch):
    quick = list(readings())
    monkeypatch.setattr(demand, "_ONLY_TEXT", frozenset())
    monkeypatch.setattr(credentials, "_OWN_TOOL", frozenset())
    monkeypatch.setattr(openai, "_is_only_text", lambda reported: False)
    monkeypatch.setattr(Choice, "add_fragment", lambda self, delta: None)
    assert len(quick) > 300
    assert quick == list(readings())
