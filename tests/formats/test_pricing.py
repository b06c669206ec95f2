from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from steptape.tracer.conversation import Usage
from steptape.tracer.pricing import Pricer, Rates, provider_for
from tests.formats import samples as s

NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)
CACHED = Usage(input_tokens=100, cache_read_tokens=90, output_tokens=10)


def cost(usage, model, overrides=None, **facts):
    defaults = {"requested_model": None, "provider": None, "at": NOON.timestamp()}
    return Pricer(overrides or {}).cost(usage, model=model, **(defaults | facts))


def claude_cost(**usage):
    reply = s.read(s.ANTHROPIC, s.MESSAGE | {"usage": {"input_tokens": 0, "output_tokens": 0} | usage})[0]
    return cost(reply.usage, "claude-sonnet-4-5", api=s.ANTHROPIC, document=reply.document)


@pytest.mark.parametrize(
    ("size", "when"),
    [(1000, NOON), (200_000, NOON.replace(hour=2)), (900_000, NOON.replace(year=2025, hour=20))],
)
def test_every_listed_model_costs_what_genai_prices_says(size, when):
    counts = {"input_tokens": size, "output_tokens": 50, "cache_read_tokens": 300, "cache_write_tokens": 200}
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models[:40]:
            try:
                listed = genai_prices.calc_price(
                    genai_prices.Usage(**counts),
                    model.id,
                    provider_id=provider.id,
                    genai_request_timestamp=when,
                )
            except (LookupError, ValueError):
                continue
            ours = cost(Usage(**counts), model.id, provider=provider.id, at=when.timestamp())
            assert ours == pytest.approx(float(listed.total_price)), (provider.id, model.id)
            compared += 1
    assert compared > 500


def test_overrides():
    rates = {"My-Model": Rates(1e6, 2e6, cache_read=1e5), "gpt-4o": Rates(1e6, 0), "free": Rates(0, 0)}
    assert cost(CACHED, "my-MODEL", rates) == pytest.approx(10 + 9 + 20)
    assert cost(CACHED, "served-as-0613", rates, requested_model="my-model") == pytest.approx(39)
    assert cost(CACHED, "gpt-4o-2024-08-06", rates, provider="openai") == pytest.approx(100)
    assert cost(CACHED, "free", rates) == 0


def test_unknown_prices_are_none():
    assert cost(CACHED, "no-such-model") is None
    assert cost(CACHED, None) is None
    assert cost(Usage(input_tokens=10, cache_read_tokens=90), "gpt-4o") is None
    assert cost(CACHED, "gpt-4o", provider="anthropic") is None
    assert cost(CACHED, "no-such-model", requested_model="gpt-4o") is None
    assert cost(CACHED, "gpt-4o-2099-01-01", requested_model="gpt-4o") == cost(CACHED, "gpt-4o") > 0


def test_a_one_hour_cache_write_costs_more_than_a_five_minute_one():
    def written(lifetime):
        return claude_cost(
            cache_creation_input_tokens=1000, cache_creation={f"ephemeral_{lifetime}_input_tokens": 1000}
        )

    assert (written("5m"), written("1h")) == pytest.approx((0.00375, 0.006))


def test_searches_and_iterations_are_charged():
    assert claude_cost(server_tool_use={"web_search_requests": 2}) == pytest.approx(0.02)
    iterations = [
        {"type": "message", "input_tokens": 1000},
        {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 1000},
        {"type": "compaction", "output_tokens": 1000},
    ]
    assert claude_cost(input_tokens=1000, iterations=iterations) == pytest.approx(0.003 + 0.001 + 0.015)


def test_the_service_tier_in_the_reply_sets_the_price():
    flex, default, priority = (
        cost(CACHED, "gpt-5", document={"service_tier": t}) for t in ("flex", "default", "priority")
    )
    assert flex < default == cost(CACHED, "gpt-5") < priority


@pytest.mark.parametrize(
    ("priced_as", "url", "name", "expected"),
    [
        ("api.groq.com", "https://api.openai.com", "openai", "groq"),
        ("Groq", "http://127.0.0.1", "openai", "groq"),
        ("resource.openai.azure.com", "http://127.0.0.1", "local", "azure"),
        ("nobody.example", "https://api.openai.com", "openai", None),
        (None, "https://api.groq.com/openai", "openai", "groq"),
        (None, "http://127.0.0.1", "gemini", "google"),
        (None, "http://127.0.0.1", "xai", "x-ai"),
        (None, "http://127.0.0.1", "zhipu", "zhipuai"),
        (None, "http://127.0.0.1", "local", None),
    ],
)
def test_provider_for(priced_as, url, name, expected):
    assert provider_for(priced_as, url, name) == expected
