import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from steptape.client.api import ControlClient
from steptape.tracer.errors import ForbiddenError, InputError, NotFoundError
from tests.replay.runs import counts, new_replay, new_session, received, record, run_weather
from tests.support import (
    APIS,
    EVENT_STREAM,
    SDKS,
    Agent,
    Call,
    Raw,
    Say,
    in_order,
    run_sdk,
    wait_for,
    weather,
)

both_modes = pytest.mark.parametrize("stream", [False, True])


@both_modes
@pytest.mark.parametrize("sdk", SDKS)
def test_a_real_sdk_loop_replays_for_free(shared, sdk, stream):
    session, url = new_session(shared)
    run_sdk(sdk, url, weather.QUERY, [weather.get_weather], stream)
    shared.provider.requests.clear()
    replay, url = new_replay(shared, session)
    assert run_sdk(sdk, url, weather.QUERY, [weather.get_weather], stream) == weather.ANSWER
    assert (counts(shared, replay), shared.provider.requests) == ((3, 0, 0, 0), [])
    row = shared.api.session(replay)
    assert (row["replay_of"], row["forked_at"], row["steps"], row["cost_usd"]) == (session, None, 3, 0)
    assert shared.api.diff(session, replay).same


def test_many_replays_run_at_once_from_one_recording(shared):
    session, recorded = record(shared, stream=True)
    replays = [new_replay(shared, session) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        agents = list(pool.map(lambda replay: run_weather(replay[1], stream=True), replays))
    assert [received(agent) for agent in agents] == [received(recorded)] * 8
    assert {counts(shared, replay) for replay, _ in replays} == {(3, 0, 0, 0)}


def test_equal_requests_come_back_in_recorded_order_with_their_errors(shared):
    shared.provider.queue(Say("Slow down", status=429), Say("One."), Say("Two."))
    session, url = new_session(shared)
    recorded = [Agent(url).ask("Count.") for _ in range(3)]
    replay, url = new_replay(shared, session)
    *again, extra = [Agent(url).ask("Count.") for _ in range(4)]
    assert [(a.status, a.response.content) for a in again] == [
        (a.status, a.response.content) for a in recorded
    ]
    assert (again[0].status, again[2].text, extra.refusal) == (429, "Two.", "replay")
    assert "used up" in extra.error
    assert counts(shared, replay) == (3, 0, 1, 0)


@pytest.mark.parametrize("api", APIS)
def test_the_same_message_with_different_tool_results_is_told_apart(shared, api):
    shared.provider.script = lambda asked: (
        Say(f"It is {asked.results[0]}.") if asked.results else Say(calls=[Call("look", id="call_0")])
    )

    def run(url, sky):
        def look():
            return sky

        return Agent(url, api, tools=[look]).run("Weather?").text

    session, url = new_session(shared)
    assert [run(url, "wet"), run(url, "dry")] == ["It is wet.", "It is dry."]
    replay, url = new_replay(shared, session)
    assert [run(url, "dry"), run(url, "wet")] == ["It is dry.", "It is wet."]
    assert counts(shared, replay) == (4, 0, 0, 0)


@pytest.mark.parametrize("api", APIS)
def test_a_side_call_that_shares_a_message_gets_its_own_reply_in_either_order(shared, api):
    shared.provider.script = lambda asked: Say(f"Did: {asked.system}")
    prompts = ["Write a title.", "Help the user."]
    session, url = new_session(shared)
    for prompt in prompts:
        Agent(url, api, system=prompt).ask("Fix my bike.")
    for order in prompts, prompts[::-1]:
        replay, url = new_replay(shared, session)
        texts = [Agent(url, api, system=prompt).ask("Fix my bike.").text for prompt in order]
        assert texts == [f"Did: {prompt}" for prompt in order]
        assert shared.api.diff(session, replay).same


def test_claude_codes_changing_first_block_is_left_out(shared):
    def ask(url, fingerprint):
        block = f"x-anthropic-billing-header: cc_version=2.1.273.{fingerprint}; cc_entrypoint=cli;"
        system = [{"type": "text", "text": block}, {"type": "text", "text": "You write code."}]
        return Agent(url, "anthropic", extra={"system": system}).ask("Hi").response.content

    session, url = new_session(shared)
    recorded = ask(url, "a1b")
    assert ask(new_replay(shared, session)[1], "9f3") == recorded


def test_half_an_emoji_replays_unchanged_from_a_tape(shared, start_proxy):
    reply = b'{"id":"r","choices":[{"message":{"role":"assistant","content":"cut \\ud83d"}}]}'
    body = b'{"model":"m","messages":[{"role":"user","content":"half \\ud83d"}]}'
    shared.provider.queue(Raw([reply]))
    session, url = new_session(shared)
    httpx.post(f"{url}/openai/v1/chat/completions", content=body)
    other = start_proxy()
    _, url = new_replay(other, other.api.import_tape(shared.api.export_tape(session)))
    assert httpx.post(f"{url}/openai/v1/chat/completions", content=body).content == reply


def test_other_calls_replay_and_need_no_configured_upstream(shared):
    shared.provider.script = lambda asked: Raw([b'{"echo":%s}' % (asked.body or b"null")])
    session, url = new_session(shared)
    calls = [("POST", "/v1/embeddings", b'{"input":"a"}'), ("POST", "/v1/embeddings", b'{"input":"b"}')]
    calls.append(("GET", "/v1/models?limit=2&key=AIza-not-kept", b""))
    recorded = [
        httpx.request(method, f"{url}/openai{path}", content=body).text for method, path, body in calls
    ]
    replay, url = new_replay(shared, session)
    again = [httpx.request(m, f"{url}/gone{path}", content=body).text for m, path, body in reversed(calls)]
    assert again[::-1] == recorded
    missed = httpx.get(f"{url}/openai/v1/files")
    assert (missed.status_code, counts(shared, replay), len(shared.provider.requests)) == (
        400,
        (3, 0, 1, 0),
        3,
    )


def chunks_of(request):
    chunks = []
    with httpx.Client() as http:
        response = http.send(request, stream=True)
        try:
            chunks.extend(response.iter_raw())
        except httpx.RemoteProtocolError:
            chunks.append("cut")
    return chunks


def test_event_boundaries_a_cut_and_the_pace_are_kept(shared):
    events = [b'data: {"choices":[{"delta":{"content":"%d"}}]}\n\n' % n for n in range(3)]
    shared.provider.queue(
        Raw([events[0], 0.15, events[1], 0.15, events[2], 0.05], headers=EVENT_STREAM, cut=True)
    )

    def stream(url):
        agent = Agent(url, stream=True)
        agent.add_query("Count.")
        return chunks_of(agent.request())

    session, url = new_session(shared)
    recorded = stream(url)
    assert (b"".join(recorded[:-1]), recorded[-1]) == (b"".join(events), "cut")
    replays = [new_replay(shared, session, pace=pace) for pace in ("instant", "recorded")]
    for _, url in replays:
        *again, end = stream(url)
        assert (b"".join(again), end) == (b"".join(events), "cut")
    original, instant, paced = (
        shared.services.store.steps(one, exchanges=True)[0].exchange.response.pace
        for one in (session, replays[0][0], replays[1][0])
    )
    assert [end for end, _ in instant] == [end for end, _ in paced] == [end for end, _ in original]
    assert paced[-1][1] >= original[-1][1] - 5 >= 295


@pytest.mark.parametrize("api", APIS)
def test_a_miss_explains_itself_and_never_goes_upstream(shared, api):
    def get_weather(city: str) -> str:
        """The weather in a city now."""
        return "Bern: snow" if city == "Bern" else weather.get_weather(city)

    session, _ = record(shared, api)
    replay, url = new_replay(shared, session)
    miss = run_weather(url, api, tool=get_weather).answers[-1]
    assert (miss.status, miss.refusal, miss.response.headers["x-should-retry"]) == (400, "replay", "false")
    for part in "step 2", "].result", "Bern: 12 °C", "Bern: snow", "--ignore PATTERN", "--from-step 2":
        assert part in miss.error
    assert (counts(shared, replay), shared.provider.requests) == ((2, 0, 1, 1), [])
    details = shared.api.replay_details(replay)
    assert ([m.message for m in details.misses], [s.label for s in details.unused]) == (
        [miss.error],
        ["step 2"],
    )


def test_an_ignored_difference_is_reported_as_drift(shared):
    session, recorded = record(shared, system="Today is 2026-12-25.")
    _, url = new_replay(shared, session)
    assert "--ignore dates" in run_weather(url, system="Today is 2027-01-02.").answers[0].error
    for today, drifted in ("2026-12-25", 0), ("2027-01-02", 3):
        replay, url = new_replay(shared, session, ignore=["Dates"])
        assert received(run_weather(url, system=f"Today is {today}.")) == received(recorded)
        drift = shared.api.replay_details(replay).drift
        assert [(one.difference.path, one.difference.received) for one in drift] == [
            ("system", f"Today is {today}.")
        ] * drifted


def test_on_miss_live_sends_only_the_misses_upstream(shared):
    session, _ = record(shared)
    replay, url = new_replay(shared, session, on_miss="live")
    Agent(url).ask("Something else.")
    run_weather(url)
    assert (counts(shared, replay), len(shared.provider.requests)) == ((3, 1, 0, 0), 1)


@both_modes
@pytest.mark.parametrize("on_deny", ["error", "tell_model"])
def test_a_denied_call_stays_denied_without_the_rule(start_proxy, provider, shared, on_deny, stream):
    proxy = start_proxy(
        {"tools": {"on_deny": on_deny, "rules": [{"match": "get_weather", "action": "deny"}]}}
    )
    provider.script = in_order(Say("Looking.", [Call("get_weather", {"city": "Oslo"})]), Say("I may not."))
    session, recorded = record(proxy, stream=stream)
    assert recorded.answers[-1].error if on_deny == "error" else recorded.answers[-1].text == "I may not."
    imported = shared.api.import_tape(proxy.api.export_tape(session))
    replay, url = new_replay(shared, imported)
    again = run_weather(url, stream=stream)
    assert (received(again), again.answers[0].refusal) == (received(recorded), recorded.answers[0].refusal)
    assert counts(shared, replay) == (1, 0, 0, 0)
    assert shared.api.diff(imported, replay).same


def test_a_replay_asks_for_no_approval_and_meets_no_budget(start_proxy, provider):
    proxy = start_proxy({"tools": {"rules": [{"match": "get_weather", "action": "ask"}]}})
    provider.script = in_order(Say(calls=[Call("get_weather", {"city": "Oslo"})]), Say("Cold."))
    approver = threading.Thread(
        target=lambda: proxy.api.decide(wait_for(proxy.api.approvals)[0]["id"], "approve")
    )
    approver.start()
    session, recorded = record(proxy)
    approver.join()
    proxy.restart({"max_steps": 0, "tools": {"default": "ask"}})
    replay, url = new_replay(proxy, session)
    assert received(run_weather(url)) == received(recorded)
    assert (counts(proxy, replay), proxy.api.approvals()) == ((2, 0, 0, 0), [])


def test_a_redacted_recording_replays_when_the_app_sends_the_real_text(start_proxy, provider):
    proxy = start_proxy({"redact": {"patterns": [r"\d{3}-\d{2}-\d{4}"]}})
    provider.script = weather.SCRIPT
    session, _ = record(proxy, query="I am 078-05-1120. Weather?")
    replay, url = new_replay(proxy, session)
    assert run_weather(url, query="I am 078-05-1120. Weather?").answers[-1].text == weather.ANSWER
    miss = run_weather(url, query="I am 078-05-1120. Rain?").answers[-1]
    assert ("Rain?" in miss.error, "078-05" in miss.error, counts(proxy, replay)) == (
        True,
        False,
        (3, 0, 1, 0),
    )


def test_a_session_without_content_cannot_be_replayed(start_proxy):
    proxy = start_proxy({"redact": {"keep_content": False}})
    with pytest.raises(InputError, match="keep_content"):
        proxy.api.create_replay(record(proxy)[0])


def test_an_unknown_replay_never_goes_upstream(shared):
    answer = Agent(f"{shared.url}/r/no-such-replay").ask("Hi")
    assert (answer.status, shared.provider.requests) == (404, [])
    with pytest.raises(NotFoundError, match="no replay"):
        counts(shared, "no-such-replay")


def test_a_replay_stays_strict_across_a_restart(proxy, provider):
    provider.script = weather.SCRIPT
    session, recorded = record(proxy)
    replay, url = new_replay(proxy, session)
    proxy.restart()
    assert (received(run_weather(url)), provider.requests) == (received(recorded), [])
    with pytest.raises(NotFoundError, match="figures"):
        counts(proxy, replay)


def test_an_app_token_replays_only_its_own_sessions(start_proxy):
    roles = {"one": "app", "two": "app", "look": "viewer", "boss": "admin"}
    proxy = start_proxy(
        {"tokens": [{"name": name, "token": name, "role": role} for name, role in roles.items()]}
    )
    session = Agent(f"{proxy.url}/k/one").ask("Hi").session
    with (
        ControlClient(proxy.url, "one") as one,
        ControlClient(proxy.url, "two") as two,
        ControlClient(proxy.url, "look") as viewer,
    ):
        replay = one.create_replay(session).id
        for attempt in two.create_replay, two.export_tape, lambda _: two.replay_details(replay):
            with pytest.raises(NotFoundError):
                attempt(session)
        assert Agent(f"{proxy.url}/k/two/r/{replay}").ask("Hi").status == 404
        assert Agent(f"{proxy.url}/k/one/r/{replay}").ask("Hi").text == "Hello."
        with pytest.raises(ForbiddenError):
            one.create_replay(session, upstreams={"openai": proxy.provider.url})
        with pytest.raises(ForbiddenError):
            viewer.create_replay(session)
        assert two.create_replay(two.import_tape(viewer.export_tape(session))).id != replay


def test_a_stream_that_the_app_left_is_never_served_as_whole(shared):
    first, never = b'data: {"choices":[{"delta":{"content":"Once"}}]}\n\n', threading.Event()
    shared.provider.queue(Raw([first, never], headers=EVENT_STREAM))
    session, url = new_session(shared)
    agent = Agent(url, stream=True)
    agent.add_query("Tell a story.")
    with httpx.Client() as http:
        assert next(http.send(agent.request(), stream=True).iter_raw()) == first
    shared.wait_for_rows(f"SELECT 1 FROM steps WHERE session_id = '{session}' AND status = 'aborted'")
    never.set()
    replay, agent.url = new_replay(shared, session)
    assert (chunks_of(agent.request()), counts(shared, replay)) == ([first, "cut"], (1, 0, 0, 0))
