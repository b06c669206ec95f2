"""The ollama SDK and google-genai's interactions, through a running proxy."""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ollama
import pytest
from google import genai
from google.genai._gaos.lib.compat_errors import APIError

from steptape.proxy.relay import transfer
from steptape.tracer.formats import registry
from steptape.tracer.formats.ollama import OllamaChat
from steptape.tracer.records import new_id
from tests.formats.samples import sse
from tests.replay.runs import counts, new_replay, new_session
from tests.support import EVENT_STREAM, Call, Provider, Proxy, Raw, Say, in_order, wait_for, weather
from tests.support.dashboard import page_text
from tests.support.sdks import KEY
from tests.ways_in.lines_samples import CREATED, OUTPUT, event, interaction, lines, said, step, stream, text

RULES = [{"match": "delete_*", "action": "deny"}, {"match": "send_*", "action": "ask"}]
RESULTS = ["Oslo: 12 °C", "Zürich: 18 °C", "Bern: 12 °C"]
DELETE = Say("Cleaning up.", [Call("delete_file", {"path": "/data"})])
GEMINI = "gemini-2.5-flash"
# Only loopback is called, so no time goes on loading certificates.
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
PLAIN_HTTP = {"verify": NO_CERTIFICATES, "trust_env": False}


class StreamError(Exception):
    """google-genai hands an `error` event to the app, and raises nothing itself."""


def ollama_client(url):
    return ollama.Client(f"{url}/ollama", **PLAIN_HTTP)


def gemini_client(url):
    options = {
        "base_url": f"{url}/gemini",
        "client_args": PLAIN_HTTP,
        "async_client_args": PLAIN_HTTP | {"ssl": NO_CERTIFICATES},
    }
    return genai.Client(api_key=KEY, http_options=options | {"retry_options": {"attempts": 1}})


def run_ollama(url, query, tools, streamed):
    messages, by_name = [{"role": "user", "content": query}], {tool.__name__: tool for tool in tools}
    with ollama_client(url) as client:
        while True:
            reply = client.chat("llama3.2", messages, tools=tools, stream=streamed)
            parts = [each.message for each in (reply if streamed else [reply])]
            content = "".join(part.content for part in parts)
            if not (calls := [call for part in parts for call in part.tool_calls or ()]):
                return content
            messages.append(ollama.Message(role="assistant", content=content, tool_calls=calls))
            for function in (call.function for call in calls):
                result = by_name[function.name](**function.arguments)
                messages.append({"role": "tool", "tool_name": function.name, "content": result})


def gathered(events):
    """A stream's id and steps, as an app has to put them together."""
    reply_id, steps = None, {}
    for each in events:
        if each.event_type == "error":
            raise StreamError(each.error.message)
        if each.event_type == "interaction.created":
            reply_id = each.interaction.id
        elif each.event_type == "step.start":
            steps[each.index] = each.step.model_dump(exclude_none=True), []
        elif each.event_type == "step.delta" and each.delta.type in ("text", "arguments_delta"):
            steps[each.index][1].append(
                each.delta.text if each.delta.type == "text" else each.delta.arguments
            )
    for start, pieces in steps.values():
        if start["type"] == "function_call":
            start["arguments"] = json.loads("".join(pieces))
        elif pieces:
            start["content"] = [text("".join(pieces))]
    return reply_id, [start for start, _ in steps.values()]


def run_interactions(url, query, tools, streamed, *, store):
    by_name = {tool.__name__: tool for tool in tools}
    request = {
        "model": GEMINI,
        "input": [{"type": "user_input", "content": [text(query)]}],
        "tools": [{"type": "function", "name": name} for name in by_name],
        "store": store,
    }
    with gemini_client(url) as client:
        while True:
            reply = client.interactions.create(**request, stream=streamed)
            reply_id, steps = (
                gathered(reply) if streamed else (reply.id, reply.model_dump(exclude_none=True)["steps"])
            )
            results = [
                {
                    "type": "function_result",
                    "call_id": s["id"],
                    "result": by_name[s["name"]](**s["arguments"]),
                }
                for s in steps
                if s["type"] == "function_call"
            ]
            if not results:
                return steps[-1]["content"][0]["text"]
            if store:
                request |= {"previous_interaction_id": reply_id, "input": results}
            else:
                request["input"] += steps + results


SDKS = {
    "ollama": run_ollama,
    "interactions": partial(run_interactions, store=True),
    "interactions-unstored": partial(run_interactions, store=False),
}
every_sdk = pytest.mark.parametrize("sdk", SDKS)
both_sdks = pytest.mark.parametrize("sdk", ["ollama", "interactions"])
streamed_or_not = pytest.mark.parametrize("streamed", [False, True])


def run(sdk, url, streamed, query=weather.QUERY, tool=weather.get_weather):
    return SDKS[sdk](url, query, [tool], streamed)


def error_of(sdk):
    return ollama.ResponseError if sdk == "ollama" else APIError


def shared_proxy(name, config):
    @pytest.fixture(scope="module", name=name)
    def fixture(tmp_path_factory):
        with Provider() as provider, Proxy(tmp_path_factory.mktemp(name), provider, config) as proxy:
            yield proxy
            assert not proxy.services.faults.counts

    return fixture


_plain = shared_proxy("plain", {})
_ruled = shared_proxy("ruled", {"tools": {"rules": RULES}})
_telling = shared_proxy("telling", {"tools": {"rules": RULES, "on_deny": "tell_model"}})


@pytest.fixture(autouse=True)
def _weather(plain, ruled, telling):
    for proxy in plain, ruled, telling:
        proxy.provider.script = weather.SCRIPT
        proxy.provider.requests.clear()


def steps_of(proxy, query):
    return proxy.sql(f"SELECT * FROM steps WHERE query = '{query}' ORDER BY step_index")


@every_sdk
@streamed_or_not
def test_a_tool_loop_is_one_session_and_replays_with_the_provider_gone(plain, ruled, sdk, streamed):
    query = f"Where is it warm? {new_id()}"
    assert run(sdk, plain.url, streamed, query) == weather.ANSWER
    [session] = {each["session_id"] for each in steps_of(plain, query)}
    row, steps = plain.api.session(session), plain.api.steps(session)
    assert (row["status"], row["steps"], row["input_tokens"], row["output_tokens"]) == ("done", 3, 600, 60)
    assert row["cost_usd"] == pytest.approx(0 if sdk == "ollama" else 600 * 0.3e-6 + 60 * 2.5e-6)
    assert [call["tool_result"] for each in steps for call in each["tool_calls"]] == RESULTS
    with Provider() as gone:
        upstreams = dict.fromkeys(["ollama", "gemini"], gone.url)
    imported = ruled.api.import_tape(plain.api.export_tape(session))
    replay, url = new_replay(ruled, imported, upstreams=upstreams)
    assert (run(sdk, url, streamed, query), counts(ruled, replay)) == (weather.ANSWER, (3, 0, 0, 0))


@pytest.mark.parametrize("kinds", [3, 1], ids=["own queries", "same query"])
def test_runs_at_once_whose_calls_lose_their_ids_keep_their_own_results(plain, kinds):
    together, topic = threading.Barrier(3, timeout=30), new_id()
    plain.provider.script = lambda asked: (together.wait(), weather.SCRIPT(asked))[1]

    def run_one(user):
        def get_weather(city: str) -> str:
            """The weather in a city now."""
            return f"{city} for {user}"

        return run("ollama", plain.url, True, f"{topic} {user % kinds}", get_weather)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_one, range(3))) == [weather.ANSWER] * 3
    sessions = plain.sql(f"SELECT DISTINCT session_id FROM steps WHERE query LIKE '{topic}%'")
    results = [
        [call["tool_result"] for each in plain.api.steps(row["session_id"]) for call in each["tool_calls"]]
        for row in sessions
    ]
    assert sorted(results) == [
        [f"{city} for {user}" for city in ("Oslo", "Zürich", "Bern")] for user in range(3)
    ]


@both_sdks
@streamed_or_not
def test_a_cap_raises_the_sdks_error(plain, sdk, streamed):
    url = f"{plain.url}/s/{plain.api.start_session(limits={'max_steps': 2})}"
    with pytest.raises(error_of(sdk), match=r"Steptape.*2 of 2 steps") as raised:
        run(sdk, url, streamed)
    assert (raised.value.status_code, len(plain.provider.requests)) == (402, 2)


@both_sdks
@streamed_or_not
def test_a_denied_call_never_runs(ruled, sdk, streamed):
    ran = []

    def delete_file(path: str) -> str:
        """Delete a file."""
        ran.append(path)

    ruled.provider.script = in_order(DELETE)
    with pytest.raises((error_of(sdk), StreamError), match="did not allow the call to delete_file"):
        run(sdk, new_session(ruled)[1], streamed, "Clean up.", delete_file)
    assert ran == []


@every_sdk
@streamed_or_not
def test_the_model_is_told_of_a_denial_and_the_run_goes_on(telling, sdk, streamed):
    oslo, bern = (Say(calls=[Call("get_weather", {"city": city})]) for city in ("Oslo", "Bern"))
    telling.provider.queue(oslo, DELETE, bern, Say("Left it alone."))
    query = f"Clean up. {new_id()}"
    assert run(sdk, telling.url, streamed, query) == "Left it alone."
    first, denial = telling.provider.requests[2].results
    assert first == RESULTS[0] and "did not allow the call to delete_file" in denial
    [session] = {each["session_id"] for each in steps_of(telling, query)}
    calls = [call["status"] for each in telling.api.steps(session) for call in each["tool_calls"]]
    assert calls == ["ok", "denied", "ok"]


@both_sdks
@pytest.mark.parametrize("decision", ["approve", "deny"])
def test_the_sdk_reads_keep_alives_and_then_the_call_or_the_refusal(ruled, monkeypatch, sdk, decision):
    monkeypatch.setattr(transfer, "KEEP_ALIVE_S", 0)
    wire, kept_alive, sent = (
        registry.by_name("ollama-chat" if sdk == "ollama" else "gemini-interactions"),
        [],
        [],
    )
    keep_alive = wire.keep_alive
    monkeypatch.setattr(wire, "keep_alive", lambda reply: kept_alive.append(1) or keep_alive(reply))

    def send_email(to: str) -> str:
        """Send an e-mail."""
        sent.append(to)
        return "sent"

    ruled.provider.script = in_order(Say("Sending.", [Call("send_email", {"to": "ana"})]), Say("Done."))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, sdk, new_session(ruled)[1], True, "Mail Ana.", send_email)
        [card] = wait_for(ruled.api.approvals)
        wait_for(lambda: kept_alive)
        ruled.api.decide(card["id"], decision, "Wrong person.")
    if decision == "approve":
        assert (running.result(), sent) == ("Done.", ["ana"])
    else:
        assert type(running.exception()) is (ollama.ResponseError if sdk == "ollama" else StreamError)
        assert "Wrong person." in str(running.exception()) and sent == []


@streamed_or_not
def test_history_that_gemini_held_is_rebuilt_for_a_fork_and_a_rerun(plain, streamed):
    session, url = new_session(plain)
    run("interactions", url, streamed)
    with Provider(weather.SCRIPT) as forgetful:
        options = {
            "system": "Be terse.",
            "tool_results": {"0.1": "hail"},
            "upstreams": {"gemini": forgetful.url},
        }
        fork, url = new_replay(plain, session, from_step=1, **options)
        assert run("interactions", url, streamed) == weather.ANSWER
        assert plain.api.rerun(session, 2, key=KEY, **options).text == weather.ANSWER
    edited = [RESULTS[0], "hail", RESULTS[2]]
    assert [asked.results for asked in forgetful.requests] == [edited[:2], edited, edited]
    assert {(asked.query, asked.system) for asked in forgetful.requests} == {(weather.QUERY, "Be terse.")}
    assert counts(plain, fork) == (1, 2, 0, 0)


@streamed_or_not
@pytest.mark.parametrize("store", [True, False])
def test_the_hops_of_a_long_interaction_are_one_turn_and_replay(plain, store, streamed):
    def hop(is_last):
        reply = interaction(OUTPUT, id=new_id(), model=GEMINI)
        reply |= {} if is_last else {"status": "requires_continuation", "continuation_token": new_id()}
        if not streamed:
            return Raw([json.dumps(reply).encode()])
        done = event("interaction.completed", interaction=reply | {"steps": []})
        created = event("interaction.created", interaction={"id": reply["id"], "status": "in_progress"})
        return Raw([stream("gemini-interactions", [created, *step(0, OUTPUT), done])], headers=EVENT_STREAM)

    def ask(url):
        with gemini_client(url) as client:
            reply = client.interactions.create(model=GEMINI, input=query, store=store, stream=streamed)
            return len(
                [each for each in reply if each.event_type == "step.start"] if streamed else reply.steps
            )

    query = f"Write a book. {new_id()}"
    plain.provider.queue(hop(False), hop(False), hop(True))
    assert ask(plain.url) == 3
    steps = steps_of(plain, query)
    [(session, _)] = {(each["session_id"], each["turn_index"]) for each in steps}
    assert [each["linked_by"] for each in steps[1:]] == ["continuation_token"] * 2
    replay, url = new_replay(plain, session)
    assert (ask(url), counts(plain, replay)) == (3, (3, 0, 0, 0))


def test_an_agent_in_the_background_passes_only_where_nothing_limits_it(plain, ruled):
    def research(url):
        with gemini_client(url) as client:
            return client.interactions.create(agent="deep-research", input="Fjords?", background=True)

    plain.provider.queue(Raw([b'{"id": "v1_a", "status": "in_progress", "agent": "deep-research"}']))
    session, url = new_session(plain)
    assert research(url).status == "in_progress"
    assert [(each["kind"], each["model"]) for each in plain.api.steps(session)] == [
        ("model", "deep-research")
    ]
    for url in f"{plain.url}/s/{plain.api.start_session(limits={'max_steps': 5})}", new_session(ruled)[1]:
        with pytest.raises(APIError, match="in background mode"):
            research(url)
    assert (len(plain.provider.requests), ruled.provider.requests) == (1, [])


@streamed_or_not
def test_generate_calls_are_linked_by_their_context(ruled, streamed):
    ruled.provider.script = lambda asked: Say(f"Heard {asked.query}")
    query, context = f"Once upon {new_id()}", None
    with ollama_client(ruled.url) as client:
        for prompt in query, "Go on.", "Go on.":
            reply = client.generate("llama3.2", prompt, context=context, stream=streamed)
            context = (list(reply)[-1] if streamed else reply).context
    steps = ruled.api.steps(steps_of(ruled, query)[0]["session_id"])
    assert [(each["turn_index"], each["api"]) for each in steps] == [(n, "ollama-generate") for n in range(3)]


def test_embeddings_are_counted_free_replayed_and_refused_in_ollamas_words(ruled):
    def embed(url):
        with ollama_client(url) as client:
            return client.embed("nomic-embed-text", "Fjords").embeddings, client.embeddings(
                "bge", "Fjords"
            ).embedding

    ruled.provider.queue(
        Raw([b'{"model": "nomic-embed-text", "embeddings": [[0.5]], "prompt_eval_count": 3}']),
        Raw([b'{"embedding": [0.25]}']),
    )
    session, url = new_session(ruled)
    assert embed(url) == embed(new_replay(ruled, session)[1]) == ([[0.5]], [0.25])
    first, second = ruled.api.steps(session)
    assert (first["model"], first["input_tokens"], first["cost_source"]) == ("nomic-embed-text", 3, "free")
    assert (second["model"], len(ruled.provider.requests)) == ("bge", 2)
    with (
        ollama_client(new_replay(ruled, session)[1]) as client,
        pytest.raises(ollama.ResponseError) as raised,
    ):
        client.embeddings("bge", "Lakes")
    assert "Lakes" in raised.value.error and type(raised.value.error) is str


def test_the_page_of_a_fork_gives_ollamas_variable(plain):
    session, url = new_session(plain)
    run("ollama", url, False)
    fork, url = new_replay(plain, session, from_step=1)
    assert f"OLLAMA_HOST={url}/ollama" in (page := page_text(plain, f"sessions/{fork}"))
    assert f"OLLAMA_HOST={plain.url}/ollama" in page, "for `steptape fork`"


def test_a_model_that_is_not_pulled_gives_ollamas_own_error(plain):
    plain.provider.queue(Say("model 'llama3.2' not found", status=404))
    with pytest.raises(ollama.ResponseError) as raised:
        run("ollama", plain.url, True)
    assert (raised.value.error, raised.value.status_code) == ("model 'llama3.2' not found", 404)


def test_a_model_is_unloaded_under_a_rule(ruled):
    ruled.provider.queue(Raw([b'{"model": "m", "response": "", "done": true, "done_reason": "unload"}']))
    with ollama_client(ruled.url) as client:
        assert client.generate("m", keep_alive=0).done_reason == "unload"


@both_sdks
def test_a_tape_from_before_the_format_was_read_still_replays(plain, ruled, sdk):
    session, url = new_session(plain)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "FORMATS", registry.FORMATS[:4])
        run(sdk, url, True)
        tape = plain.api.export_tape(session)
    imported = ruled.api.import_tape(tape)
    assert {(each["kind"], each["api"]) for each in ruled.api.steps(imported)} == {("other", "other")}
    replay, url = new_replay(ruled, imported)
    assert (run(sdk, url, True), counts(ruled, replay)) == (weather.ANSWER, (3, 0, 0, 0))


def test_a_format_that_only_the_registry_knows_is_recorded_guarded_and_replayed(ruled, monkeypatch):
    class Novel(OllamaChat):
        name, _path = "novel", "/v1/novel"

    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, Novel()))
    answer = lines(said("Hi"), said(done=True) | {"eval_count": 7})
    call = lines(said("Hi"), said(tool_calls=[{"function": {"name": "delete_file"}}]), said(done=True))
    ruled.provider.queue(Raw([answer]), Raw([call]))
    session, url = new_session(ruled)
    assert ruled.http.post(f"{url}/openai/v1/novel", json=ASKED).content == answer
    assert [(each["api"], each["output_tokens"]) for each in ruled.api.steps(session)] == [("novel", 7)]
    assert ruled.http.post(f"{new_replay(ruled, session)[1]}/openai/v1/novel", json=ASKED).content == answer
    refused = ruled.http.post(f"{new_session(ruled)[1]}/openai/v1/novel", json=ASKED).text
    assert "did not allow" in json.loads(refused.splitlines()[-1])["error"] and "tool_calls" not in refused


ASKED = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
OPENAI_USAGE = {"model": "gpt-4o", "choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}


@pytest.mark.parametrize("asked", [ASKED, {"model": "gpt-4o", "question": "Hi"}], ids=["alike", "unlike"])
@pytest.mark.parametrize(
    "body",
    [json.dumps(OPENAI_USAGE).encode(), sse(OPENAI_USAGE, "[DONE]"), lines({"text": "Hi"}, OPENAI_USAGE)],
    ids=["json", "events", "lines"],
)
def test_another_servers_chat_route_is_relayed_priced_and_replayed(plain, asked, body):
    plain.provider.queue(Raw([body]))
    session, url = new_session(plain)
    assert plain.http.post(f"{url}/openai/api/chat", json=asked).content == body
    [recorded] = plain.api.steps(session)
    assert (recorded["status"], recorded["cost_usd"]) == ("ok", pytest.approx(0.0035))
    assert plain.http.post(f"{new_replay(plain, session)[1]}/openai/api/chat", json=asked).content == body


@pytest.mark.parametrize(
    ("path", "asked", "head", "rest"),
    [
        ("/ollama/api/chat", ASKED, lines(said("Hi")), b'{"message": {"tool_calls": [{"func'),
        ("/ollama/api/chat", ASKED, lines(said("Hi")), b"\xff{oops\n" + lines(said(done=True))),
        ("/ollama/api/chat", ASKED, b"", b"{oops\n" + lines(said(done=True))),
        ("/gemini/v1beta/interactions", {"model": "m", "input": "Hi"}, sse(CREATED), b'data: {"step": {"ty'),
    ],
    ids=["cut", "corrupt", "corrupt first", "cut event"],
)
def test_a_broken_frame_is_refused_under_a_rule_and_relayed_otherwise(plain, ruled, path, asked, head, rest):
    for proxy in plain, ruled:
        proxy.provider.queue(Raw([head + rest]))
    assert plain.http.post(path, json=asked).content == head + rest
    refused = ruled.http.post(path, json=asked).content
    assert b"could not parse" in refused and rest not in refused
