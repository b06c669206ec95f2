import pytest
from prometheus_client.parser import text_string_to_metric_families

from steptape.tracer.records import CallRecord, StepRecord
from steptape.tracer.telemetry.tally import Tally
from tests.support import Call, Say, weather


def scrape(proxy):
    """A function that adds up the samples of a name that have some labels."""
    page = proxy.http.get("/metrics").raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    return lambda name, **labels: sum(
        it.value for it in samples if it.name == f"steptape_{name}" and labels.items() <= it.labels.items()
    )


def test_the_totals_agree_with_the_store(start_proxy, provider):
    proxy = start_proxy({"max_steps": 2, "prices": {"m": {"input": 1, "output": 2}}})
    provider.script = weather.SCRIPT
    proxy.agent("responses", model="m", stream=True, tools=[weather.get_weather]).run(weather.QUERY)
    total = scrape(proxy)
    assert total("requests_total", upstream="openai", model="m", kind="model", status="ok") == 2
    assert total("requests_total", status="refused") == total("refusals_total", kind="budget") == 1
    assert (total("tokens_total", type="input"), total("tokens_total", type="output")) == (300, 30)
    assert total("cost_usd_total") == pytest.approx(360e-6)
    [stored] = proxy.sql("SELECT sum(latency_ms) / 1000 AS seconds FROM steps WHERE status = 'ok'")
    assert total("request_duration_seconds_sum") == pytest.approx(stored["seconds"])
    assert total("request_duration_seconds_bucket", le="+Inf") == total("first_token_seconds_count") == 2
    assert total("alerts_total", kind="budget_exceeded") == 1
    assert total("tool_calls_total", tool="get_weather", verdict="allowed") == 3
    assert (
        total("tool_results_total", status="ok") == total("tool_duration_seconds_count", exact="false") == 3
    )
    assert total("store_up") == 1


def test_odd_names_denials_and_faults_are_shown(start_proxy, provider):
    proxy = start_proxy({"tools": {"default": "deny"}})
    odd = 'a"} 1\nsteptape_store_up 5 \\ é'
    provider.queue(Say(calls=[Call(odd)]))
    proxy.agent(model=odd).run("Go.")
    proxy.services.faults.note("parsing", ValueError())
    total = scrape(proxy)
    assert total("tool_calls_total", tool=odd, verdict="denied") == total("refusals_total", kind="tool") == 1
    assert total("unpriced_requests_total", model=odd) == total("store_up") == 1
    assert total("faults_total", activity="parsing") == 1


def test_names_from_users_make_a_bounded_number_of_series():
    tally = Tally()
    for status in ("error", "ok"):
        for number in range(1000):
            name, step = f"{status}-{number}", {"id": "", "session_id": "", "kind": "model", "started_at": 0}
            call = CallRecord(call_id=None, name=name, arguments="")
            tally.observe(StepRecord(**step, status=status, model=name, calls=(call,)))
    assert (len(tally.requests), len(tally.tool_calls)) == (202, 201)
    assert tally.requests.total() == tally.tool_calls.total() == 2000
    assert tally.requests["", "ok-0", "model", "ok"] == 1


def test_scraping_needs_a_viewers_token(start_proxy):
    tokens = [{"name": role, "token": f"{role}-token-0123456789", "role": role} for role in ("app", "viewer")]
    proxy = start_proxy({"tokens": tokens})
    headers = [{}, *({"authorization": f"Bearer {each['token']}"} for each in tokens)]
    assert [proxy.http.get("/metrics", headers=each).status_code for each in headers] == [401, 403, 200]
