import json
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

from steptape.tracer.records import CallRecord, ResultRecord, StepRecord, new_id
from steptape.tracer.telemetry.following import Following
from steptape.tracer.telemetry.trace import session_spans
from tests.support import APIS, Call, Raw, Say, Tokens, in_order, records, wait_for, weather
from tests.telemetry.collector import values

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TASK = "Find out everything about the fjords"
WEATHER_TREE = [
    "invoke_workflow",
    "  invoke_agent main",
    "    chat m",
    "    execute_tool get_weather",
    "    execute_tool get_weather",
    "    chat m",
    "    execute_tool get_weather",
    "    chat m",
]


def weather_agent(proxy, api="chat", **options):
    proxy.provider.script = weather.SCRIPT
    return proxy.agent(api, model="m", tools=[weather.get_weather], **options)


def run_team(proxy):
    """A lead calls two tools at once, and one of them is an agent on another provider."""

    def research(task: str):
        return proxy.agent("anthropic", model="small", system="You dig.").run(task).text

    lead = in_order(
        Say(calls=[Call("get_weather", {"city": "Oslo"}), Call("research", {"task": TASK})]), Say("Done.")
    )
    proxy.provider.script = lambda asked: lead(asked) if asked.tools else Say("They are deep.")
    return proxy.agent(model="big", tools=[weather.get_weather, research]).run("Plan a trip.")


@pytest.mark.parametrize("api", APIS)
def test_a_session_is_one_trace_with_no_content(collector, start_proxy, api):
    proxy = start_proxy({"upstreams": {"openai": {"ask_usage": True}}})
    answer = weather_agent(proxy, api, stream=True).run(weather.QUERY)
    steps = proxy.sql("SELECT id, latency_ms FROM steps ORDER BY step_index")
    proxy.stop()
    assert collector.outline() == WEATHER_TREE
    assert len({span.trace for span in collector.spans}) == 1
    assert {(span.attributes["session.id"], span.service) for span in collector.spans} == {
        (answer.session, "steptape")
    }
    chats = collector.named("chat")
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in chats] == [100, 200, 300]
    for span, step in zip(chats, steps, strict=True):
        assert (span.kind, span.attributes["steptape.step.id"]) == ("CLIENT", step["id"])
        assert (span.end - span.start) * 1000 == pytest.approx(step["latency_ms"], abs=0.01)
        assert span.attributes["gen_ai.response.time_to_first_chunk"] > 0
        assert span.attributes["gen_ai.response.finish_reasons"]
        assert span.attributes["gen_ai.provider.name"] in ("openai", "anthropic", "gcp.gemini")
        assert "gen_ai.conversation.id" not in span.attributes
    assert not [word for word in (b"Oslo", b"warmer", b"Two cities") if word in b"".join(collector.bodies)]


def test_an_agent_used_as_a_tool_is_under_its_call(collector, proxy):
    run_team(proxy)
    proxy.stop()
    assert collector.outline() == [
        "invoke_workflow",
        "  invoke_agent main",
        "    chat big",
        "    execute_tool get_weather",
        "    execute_tool research",
        "      invoke_agent research",
        "        chat small",
        "    chat big",
    ]


def test_content_is_sent_when_asked_for_and_redacted(collector, monkeypatch, start_proxy):
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    proxy = start_proxy("[redact]\npatterns = ['Bern']")
    weather_agent(proxy).run(weather.QUERY)
    proxy.stop()
    first, second, last = (span.attributes for span in collector.named("chat"))
    asked = [{"role": "user", "parts": [{"type": "text", "content": weather.QUERY}]}]
    assert json.loads(first["gen_ai.input.messages"]) == asked
    calls = json.loads(first["gen_ai.output.messages"])[0]["parts"][-2:]
    assert [call["arguments"] for call in calls] == [{"city": "Oslo"}, {"city": "Zürich"}]
    results = json.loads(second["gen_ai.input.messages"])[0]["parts"]
    assert [result["id"] for result in results] == [call["id"] for call in calls]
    assert weather.ANSWER in last["gen_ai.output.messages"]
    assert "Oslo: 12 °C" in [it.attributes["gen_ai.tool.call.result"] for it in collector.named("execute")]
    assert b"Bern" not in b"".join(collector.bodies)


def test_a_traceparent_is_continued_turn_by_turn(collector, proxy):
    agent = weather_agent(
        proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-01", "x-steptape-session": "s"}
    )
    agent.use_tools(agent.ask(weather.QUERY).calls)
    agent.headers["traceparent"] = f"00-{TRACE}-{'1' * 16}-01"
    agent.use_tools(agent.send().calls)
    agent.send()
    agent.headers["traceparent"] = f"00-{'2' * 32}-{'3' * 16}-01"
    proxy.provider.queue(Say("You are welcome."))
    agent.ask("Thanks.")
    proxy.stop()
    assert collector.outline(PARENT) == WEATHER_TREE
    assert collector.outline("3" * 16) == ["invoke_agent main", "  chat m"]
    assert Counter(span.trace for span in collector.spans) == {TRACE: 8, "2" * 32: 2}
    assert [span.links for span in collector.named("chat")[:2]] == [[], [(TRACE, "1" * 16)]]
    assert {span.attributes["gen_ai.conversation.id"] for span in collector.spans} == {"s"}


def test_an_unsampled_trace_is_left_out_and_a_bad_traceparent_ignored(collector, proxy):
    for header in (f"00-{TRACE}-{PARENT}-00", f"00-{'0' * 32}-{PARENT}-01", "nonsense"):
        proxy.agent(model="m", headers={"traceparent": header}).run("Hello.")
    proxy.stop()
    assert collector.outline() == ["invoke_workflow", "  invoke_agent main", "    chat m"] * 2
    assert len(collector.spans) == 6


def test_a_ratio_sampler_keeps_whole_traces(collector, monkeypatch, start_proxy):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    proxy = start_proxy()
    for number in range(12):
        proxy.agent(headers={"x-steptape-session": f"run-{number}"}).run("Hello.")
    proxy.stop()
    sizes = Counter(span.trace for span in collector.spans)
    assert set(sizes.values()) == {3} and len(sizes) < 12


def test_failures_refusals_and_open_calls_are_marked(collector, start_proxy, provider):
    proxy = start_proxy({"max_steps": 1, "tools": {"rules": [{"match": "rm", "action": "deny"}]}})
    provider.queue(
        Say("a secret", status=500), *(Say(calls=[Call(name)]) for name in ("rm", "broken", "slow"))
    )
    proxy.agent(model="m").run("One.")
    proxy.agent(model="m").run("Two.")
    proxy.agent(model="m").run("Three.")
    proxy.agent(model="m").ask("Four.")
    proxy.stop()
    assert {(s.name, s.attributes.get("error.type")) for s in collector.spans if s.failed} == {
        *((name, "500") for name in ("chat m", "invoke_agent main", "invoke_workflow")),
        *((name, "steptape.budget") for name in ("chat m", "invoke_agent main", "invoke_workflow")),
        ("execute_tool rm", "steptape.tool"),
        ("execute_tool broken", "tool_error"),
    }
    assert collector.named("execute_tool slow")[0].attributes["steptape.tool.status"] == "unanswered"
    assert b"secret" not in b"".join(collector.bodies)


def test_a_quiet_session_closes_and_later_turns_join_it_even_after_a_restart(collector, start_proxy):
    proxy = start_proxy("[limits]\ntrace_quiet_s = 0.1")
    agent = weather_agent(proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    agent.run(weather.QUERY)
    wait_for(lambda: collector.outline(PARENT) == WEATHER_TREE)
    agent.headers = {}
    proxy.provider.script = in_order(Say("Yes."))
    agent.run("Sure?")
    proxy.restart()
    agent.run("Really?")
    proxy.stop()
    assert collector.outline(PARENT) == [*WEATHER_TREE, *["  invoke_agent main", "    chat m"] * 2]
    assert Counter(span.trace for span in collector.spans) == {TRACE: 12}


def test_a_tools_span_does_not_wait_for_its_session(collector, proxy):
    agent = weather_agent(proxy)
    agent.use_tools(agent.ask(weather.QUERY).calls)
    agent.send()
    wait_for(lambda: len(collector.named("execute_tool")) == 2)
    assert not collector.named("invoke")
    proxy.stop()
    assert len(collector.named("execute_tool")) == 3


def test_embeddings_are_traced_and_model_lists_are_not(collector, proxy, provider):
    provider.queue(Raw([b'{"data":[]}']), Raw([b'{"data":[],"usage":{"prompt_tokens":7,"total_tokens":7}}']))
    proxy.http.get("/openai/v1/models")
    proxy.http.post("/openai/v1/embeddings", json={"model": "e", "input": "words"})
    proxy.stop()
    assert [(span.name, span.parent) for span in collector.spans] == [("embeddings e", "")]


def test_the_conventions_metrics_are_sent(collector, proxy):
    proxy.provider.queue(Say("Hi.", usage=Tokens(50, 5, cached=40)))
    proxy.agent(model="m").run("Hello.")
    weather_agent(proxy, "responses", stream=True).run(weather.QUERY)
    proxy.stop()
    metrics = {name.removeprefix("gen_ai."): points[0] for name, points in collector.metrics.items()}
    assert metrics["client.inference.usage.input_tokens"].as_int == 650
    assert metrics["client.inference.usage.cache_read.input_tokens"].as_int == 40
    assert metrics["client.inference.operation.output_tokens"].sum == 65
    assert metrics["client.inference.time_to_first_chunk"].count == 3
    assert metrics["execute_tool.duration"].count == 3
    assert metrics["invoke_agent.inference_calls"].sum == 4
    assert values(metrics["client.inference.duration"].attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.response.model": "m",
    }


def test_a_hung_collector_holds_up_no_request_and_losses_are_counted(collector, monkeypatch, start_proxy):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "4")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100")
    collector.answering.clear()
    proxy = start_proxy()
    proxy.agent().run("Hello.")
    wait_for(lambda: collector.bodies)
    assert [proxy.agent().run("Hello.").status for _ in range(9)] == [200] * 9
    wait_for(lambda: 'steptape_telemetry_dropped_total{what="spans"} 6.0' in proxy.http.get("/metrics").text)
    proxy.stop()
    assert not collector.spans
    collector.answering.set()
    wait_for(lambda: "steptape-telemetry" not in [thread.name for thread in threading.enumerate()])


def test_an_exporter_that_is_not_installed_is_named_and_traffic_goes_on(monkeypatch, start_proxy, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "pigeon")
    proxy = start_proxy()
    assert proxy.agent().run("Hello.").status == 200
    wait_for(lambda: "'pigeon' is installed. Check OTEL_TRACES_EXPORTER" in caplog.text)


def test_sigterm_flushes_open_spans_with_the_standard_settings(collector, monkeypatch, start_proxy):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    proxy = start_proxy(process=True)
    weather_agent(proxy).run(weather.QUERY)
    proxy.stop()
    assert collector.outline() == WEATHER_TREE
    assert (collector.spans[0].service, collector.headers[0]["x-team"], collector.metrics) == (
        "shop",
        "blue",
        {},
    )


def test_the_sdk_is_not_loaded_unless_a_variable_asks(tmp_path):
    program = f"""
import sys
from pathlib import Path
from tests.support import Provider, Proxy
with Provider() as provider, Proxy(Path({str(tmp_path)!r}), provider) as proxy:
    assert proxy.agent().run("Hello.").status == proxy.http.get("/metrics").status_code == 200
print([name for name in sys.modules if name.startswith(("opentelemetry.sdk", "opentelemetry.exporter"))])
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ran.stdout == "[]\n"


def test_export_sends_past_sessions_as_they_were_sent_live(collector, proxy):
    team = run_team(proxy).session
    weather_agent(proxy).run(weather.QUERY)
    proxy.restart()
    live, collector.spans = sorted(collector.spans, key=lambda span: span.id), []
    assert "sent 16 spans of 2 sessions" in proxy.cli("export", "--otlp").stderr
    assert sorted(collector.spans, key=lambda span: span.id) == live
    collector.spans = []
    assert proxy.cli("export", team[:6], "--otlp").returncode == 0
    assert [span.attributes["session.id"] for span in collector.spans] == [team] * 8


def test_export_fails_when_nothing_takes_the_spans(collector, proxy, monkeypatch):
    proxy.agent().run("Hello.")
    collector.status = 401
    refused = proxy.cli("export", "last", "--otlp")
    assert refused.returncode and "did not take 3 spans" in refused.stderr
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    unset = proxy.cli("export", "last", "--otlp")
    assert unset.returncode and "Set OTEL_EXPORTER_OTLP_ENDPOINT" in unset.stderr


@pytest.mark.parametrize("kind", ["mcp", "tool"])
def test_a_measured_call_is_one_span_with_its_own_times(collector, proxy, kind):
    agent = weather_agent(proxy)
    first = agent.ask(weather.QUERY)
    now = time.time()

    def measured(step_id, **fields):
        result = ResultRecord(
            step_id=fields.pop("of", step_id), position=0, text="", latency_ms=2, exact=True
        )
        shared = {"session_id": first.session, "status": "ok", "started_at": now, "latency_ms": 2}
        return StepRecord(id=step_id, kind=kind, upstream="sky", results=(result,), **shared, **fields)

    unasked = CallRecord(call_id=None, name="forecast", arguments="{}")
    proxy.services.recorder.record(measured(new_id(), of=first.step), measured(new_id(), calls=(unasked,)))
    agent.use_tools(first.calls)
    proxy.provider.queue(Say("Done."))
    agent.send()
    proxy.stop()
    verb = "tools/call" if kind == "mcp" else "execute_tool"
    calls = [span for span in collector.spans if span.attributes["gen_ai.operation.name"] == "execute_tool"]
    assert sorted((span.attributes["steptape.tool.latency_exact"], span.name) for span in calls) == [
        (False, "execute_tool get_weather"),
        (True, f"{verb} forecast"),
        (True, f"{verb} get_weather"),
    ]
    for span in (span for span in calls if span.attributes["steptape.tool.latency_exact"]):
        assert (span.start, span.end) == pytest.approx((now, now + 0.002), abs=1e-5)


def test_proxies_that_share_a_session_send_each_span_once(proxy):
    session = run_team(proxy).session
    labels, steps = proxy.services.store.session(session), proxy.services.store.steps(session)
    proxies = [Following(lambda _: (labels, steps), content=False, quiet_s=30, shared=True) for _ in range(3)]
    now = time.time()
    sent = [span for each, step in zip(proxies, steps, strict=True) for span in each.take(step, now)]
    assert not [span for each in proxies for span in each.due(now + 5)]
    sent += [span for each in proxies for span in each.due(now + 601)]
    whole = session_spans(labels, steps, content=False)
    assert sorted(sent, key=lambda span: span.id) == sorted(whole, key=lambda span: span.id)


def test_a_session_span_has_all_tags_and_does_not_wait_after_a_final_answer():
    following = Following(lambda _: None, content=False, quiet_s=30, shared=False)
    first = records.step("1", turn_index=0, tags=("search",))
    last = records.step("2", turn_index=1, tags=("review",), calls=(records.call(is_final=True),))
    now = time.time()
    assert [span for step in (first, last) for span in following.take(step, now)]
    [tags] = [
        s.attributes["steptape.tags"] for s in following.due(now + 31) if "steptape.tags" in s.attributes
    ]
    assert list(tags) == ["search", "review"]


def test_providers_have_the_conventions_names(collector, start_proxy):
    proxy = start_proxy()
    for upstream in ("mistral", "moonshot", "xai"):
        proxy.agent(upstream=upstream).ask("Hello.")
    proxy.stop()
    names = {span.attributes["gen_ai.provider.name"] for span in collector.named("chat")}
    assert names == {"mistral_ai", "moonshot_ai", "x_ai"}
