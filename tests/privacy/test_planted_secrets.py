"""A secret goes in each place where users put one, and every output is searched for all of them."""

import base64
import json
import random
import re
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from steptape.client import session, tool
from steptape.tracer.store.views import PUBLIC_VIEWS
from steptape.tracer.tapes import load_tape
from tests.privacy.traces import bytes_in, everything_in
from tests.support import APIS, EVENT_STREAM, Agent, Call, Provider, Proxy, Raw, Say, in_order, wait_for
from tests.support.browser import CHROMIUM, chromium
from tests.telemetry.collector import Collector

WITNESS = "witness"
"""Goes wherever the secrets do, to show that the search would find them."""
IN_REQUESTS = "key header query cookie basic signed hosted_header hosted_query hosted_login hosted_path"
IN_SETTINGS = "admin app upstream mcp_login mcp_query webhook notify price_list outbound otel"
OTHERS = "inherited_login inherited_query rerun mcp_header mcp_argument function_argument"
_random = random.Random(14)
CORES = {
    place: "".join(_random.choices(string.ascii_letters, k=20)) + "7"
    for place in f"{IN_REQUESTS} {IN_SETTINGS} {OTHERS}".split()
}
"""What is searched for. No escaping changes it."""
S = {place: f"k-{core}" for place, core in CORES.items()} | {"query": f"k/{CORES['query']}+="}
KNOWN = [S[place] for place in f"{IN_REQUESTS} {IN_SETTINGS}".split()]
SAID = " ".join([WITNESS, *KNOWN, quote(S["query"], safe="")])
BASIC = base64.b64encode(f"me:{S['basic']}".encode()).decode()
HOSTED_URL = f"https://me:{S['hosted_login']}@mcp.example/{S['hosted_path']}/mcp?api_key={S['hosted_query']}"
HOSTED_HEADERS = {"X-Api-Key": S["hosted_header"]}
HOSTED = {
    "chat": {"tools": [{"type": "mcp", "server_url": HOSTED_URL, "headers": HOSTED_HEADERS}]},
    "responses": {"tools": [{"type": "mcp", "server_url": HOSTED_URL, "headers": HOSTED_HEADERS}]},
    "anthropic": {"mcp_servers": [{"url": HOSTED_URL, "authorization_token": S["hosted_header"]}]},
    "gemini": {
        "tools": [
            {"mcpServers": [{"streamableHttpTransport": {"url": HOSTED_URL, "headers": HOSTED_HEADERS}}]}
        ]
    },
}
FRAGMENTS = (b"content", b"arguments", b"delta", b"text", b"partial_json", b"thinking")
RULES = [
    {"match": "erase", "action": "deny"},
    {"match": "pay", "action": "allow", "when": {"properties": {"who": {"enum": ["nobody"]}}}},
    {"match": "pay", "action": "deny"},
    {"match": "send", "action": "ask"},
]


def leaked(output):
    """With the text before each."""
    places = {place: output.find(core.encode()) for place, core in CORES.items()}
    return {place: output[max(at - 120, 0) : at] for place, at in places.items() if at >= 0}


def look_up(who: str) -> str:
    return f"Found {SAID}"


class Careless(Agent):
    """It has every credential that a request can have, and repeats them in its labels."""

    def request(self):
        request = super().request()
        headers = {
            "x-gateway-api-key": S["header"],
            "x-amz-security-token": S["signed"],
            "cookie": f"theme=dark; session={S['cookie']}",
            "proxy-authorization": f"Basic {BASIC}",
            "user-agent": SAID,
            **{
                f"x-steptape-{label}": f"{WITNESS} {S['key']} {S['app']}"
                for label in ("user", "agent", "tags")
            },
        }
        body = json.loads(request.content)
        for name, value in HOSTED[self.api].items():
            body[name] = body.get(name, []) + value
        return type(request)(
            "POST",
            request.url.copy_add_param("api-key", S["query"]),
            headers={name: value for name, value in request.headers.items() if name != "content-length"}
            | headers,
            content=json.dumps(body).replace("/", "\\/").encode(),
        )


class Scene:
    def __init__(self, proxy, hook, collector):
        self.proxy, self.provider, self.hook, self.collector = proxy, proxy.provider, hook, collector
        self.base, self.admin = f"{proxy.url}/k/{S['app']}", f"/k/{S['admin']}"
        self.errors, self.cards = [], []

    def agent(self, api="chat", **options):
        return Careless(self.base, api, tools=[look_up], system=SAID, key=S["key"], **options)

    def converse(self):
        calls = [Call("look_up", {"who": SAID})]
        self.provider.script = in_order(Say(SAID, calls, reasoning=SAID), Say(SAID))
        for api, stream in [(api, stream) for api in APIS for stream in (False, True)]:
            assert self.agent(api, stream=stream).run(f"Who is {SAID}?").text == SAID
        assert all(S["hosted_query"].encode() in asked.body for asked in self.provider.requests)

    def fail(self):
        """The prompts are clean, so only the replies have the secrets."""
        for api in APIS:
            self.provider.queue(Say(f"Incorrect key: {SAID}", status=401))
            assert Careless(self.base, api, key=S["key"]).ask("Hello?").error.endswith(SAID)
        self.provider.queue(Say(f"No such model: {S['key']}", status=404))
        assert Careless(self.base, key=S["key"], model=S["key"]).ask("Hello?").status == 404
        self.provider.queue(Raw([b"{}"], 400, {"x-debug": f"{S['key']} {S['header']} {S['upstream']}"}))
        self.proxy.http.get(
            f"/k/{S['app']}/openai/v1/files/{S['app']}?accessToken={S['header']}", headers=self._own()
        )
        events = [json.dumps({"choices": [{"text": letter}]}) for letter in f"{WITNESS} {S['key']}"]
        self.provider.queue(Raw([f"data: {event}\n\n".encode() for event in events], headers=EVENT_STREAM))
        split = self.proxy.http.post(
            f"/k/{S['app']}/s/split/openai/v1/completions", json={}, headers=self._own()
        )
        assert split.status_code == 200
        self.errors.append(self.proxy.http.get(f"{self.admin}/api/sessions/{WITNESS}{S['webhook']}").content)
        self.errors.append(self.proxy.http.get(f"{self.admin}/{WITNESS}{S['notify']}/v1/models").content)

    def deny_and_hold(self, pool):
        for api in APIS:
            for name in ("erase", "pay"):
                self.provider.queue(Say(calls=[Call(name, {"who": f"{WITNESS} {S['key']} {S['admin']}"})]))
                assert self.agent(api).ask(f"{name} it").refusal == "tool"
            for decision, stream in (("deny", False), ("approve", True)):
                arguments = {
                    "who": SAID,
                    "case": f"{api} {decision}",
                }  # A denied call is not asked about again.
                self.provider.queue(Say(calls=[Call("send", arguments)]))
                held = pool.submit(self.agent(api, stream=stream).ask, f"Send it, {decision}")
                [card] = wait_for(self.proxy.api.approvals)
                self.cards.append(card)
                self.proxy.api.decide(card["id"], decision, f"It has {SAID}")
                assert [call.values for call in held.result(30).calls] == [arguments] * stream

    def use_tools(self):
        arguments = {"note": f"{WITNESS} {S['mcp_header']}", "login": {"password": S["mcp_argument"]}}
        result = f"{WITNESS} {S['mcp_header']} {S['mcp_argument']} {S['mcp_login']} {S['mcp_query']}"
        reply = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": result}]}}
        )
        base, headers = f"/k/{S['app']}/s/tools", {"x-service-token": S["mcp_header"]}
        for name in ("look_up", "erase"):
            call = {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "tools/call",
                "params": {"name": name, "arguments": arguments},
            }
            if name == "look_up":
                self.provider.queue(Raw([reply.encode()]))
            answer = self.proxy.http.post(f"{base}/mcp/files", json=call, headers=headers)
            assert (result in answer.text) == (name == "look_up")
            begun = self.proxy.http.post(f"{base}/_mcp/local/begin", json=call, headers=headers).json()
            if step := begun.get("step"):
                ended = f"{base}/_mcp/local/end?step={step}&latency_ms=1"
                self.proxy.http.post(ended, content=f"{json.dumps(call)}\n{reply}", headers=headers)

        @tool
        def log_in(user, api_key):
            raise ValueError(f"{user} may not use {api_key} or {S['app']}")

        with session("tools", url=self.proxy.url, token=S["app"]), pytest.raises(ValueError, match="may not"):
            log_in(WITNESS, S["function_argument"])
        self.proxy.wait_for_rows("SELECT id FROM steps WHERE kind = 'tool'")

    def inherit_and_rerun(self):
        url = self.provider.url.replace("//", f"//me:{S['inherited_login']}@")
        run = self.proxy.api.start_session("run", {}, {"anthropic": f"{url}?key={S['inherited_query']}"})
        self.provider.queue(Say(f"{WITNESS} {S['inherited_login']} {S['inherited_query']}", status=401))
        assert Agent(f"{self.proxy.url}{self.admin}/s/{run}", "anthropic").ask("Hello?").status == 401
        self.provider.queue(Say(f"{WITNESS} {S['rerun']}", status=401))
        self.cards.append(self.proxy.api.rerun(run, 0, key=S["rerun"]).error)
        self.proxy.api.stop_session(run)
        self.proxy.api.create_replay(run, system=f"{WITNESS} {S['admin']}", name=f"{WITNESS} {S['app']}")

    def get(self, path):
        reply = self.proxy.http.get(self.admin + path)
        assert reply.status_code == 200, reply.text
        return reply.content

    def sessions(self):
        return [row["session_id"] for row in self.proxy.sql("SELECT DISTINCT session_id FROM steps")]

    def _own(self):
        return {"authorization": f"Bearer {S['key']}"}


def settings_for(provider, hook):
    with_login = provider.url.replace("//", f"//me:{S['mcp_login']}@")
    return {
        "token": S["admin"],
        "tokens": [{"name": "app", "token": S["app"], "role": "app"}],
        "upstreams": {"openai": {"url": f"{provider.url}?subscription-key={S['upstream']}"}},
        "mcp": {"files": {"url": f"{with_login}/mcp?token={S['mcp_query']}"}},
        "price_list": f"{hook.url}/prices.json?sig={S['price_list']}",
        "alerts": {
            "webhooks": [f"{hook.url}/hooks/{S['webhook']}"],
            "notify": [hook.url.replace("http://", f"json://me:{S['notify']}@")],
        },
        "tools": {"rules": RULES, "approval_timeout_s": 30},
        "allow_unparsed": True,
        "budgets": [{"per": "user", "max_steps": 1, "action": "alert"}],
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with ExitStack() as stack:
        provider, hook = (stack.enter_context(Provider(lambda _: Raw([b"{}"]))) for _ in range(2))
        stack.callback((collector := Collector()).close)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HTTPS_PROXY", hook.url.replace("//", f"//me:{S['outbound']}@"))
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        patch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"x-vendor-team={S['otel']}")
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        folder = tmp_path_factory.mktemp("planted")
        proxy = stack.enter_context(Proxy(folder, provider, settings_for(provider, hook), process=True))
        scene = Scene(proxy, hook, collector)
        scene.converse()
        scene.fail()
        scene.deny_and_hold(stack.enter_context(ThreadPoolExecutor()))
        scene.use_tools()
        scene.inherit_and_rerun()
        yield scene


def views(scene):
    return repr([scene.proxy.sql(f"SELECT * FROM {name}") for name in PUBLIC_VIEWS]).encode()


def api(scene):
    paths = ["/api/sessions", "/api/budgets", "/api/approvals?expired=true"]
    paths += [f"/api/sessions/{each}{rest}" for each in scene.sessions() for rest in ("", "/steps")]
    tests = scene.proxy.api.test_alerts()
    return b"".join(map(scene.get, paths)) + repr([scene.cards, scene.proxy.api.health(), tests]).encode()


def alerts(scene):
    raised = len(scene.proxy.sql("SELECT id FROM alerts"))
    wait_for(lambda: len(scene.hook.requests) >= 2 * raised)
    return b"".join(asked.body for asked in scene.hook.requests)


def tapes(scene):
    return b"".join(scene.proxy.api.export_tape(each, mask=False) for each in scene.sessions())


def telemetry(scene):
    scene.proxy.restart()  # This sends what is left.
    return b"".join(scene.collector.bodies)


def data_folder(scene):
    """It is killed with a step still in its journal."""
    scene.provider.queue(Say(SAID))
    scene.agent().ask(SAID)
    scene.proxy.kill()
    journal = bytes_in(scene.proxy.data)
    scene.proxy.restart()
    scene.proxy.stop()
    kept = everything_in(scene.proxy.data)
    scene.proxy.start()
    return journal + kept


def log(scene):
    return scene.proxy.log_file.read_bytes()


def error_replies(scene):
    return b"".join(scene.errors)


def metrics(scene):
    return scene.get("/metrics").replace(b"look_up", WITNESS.encode())


def dashboard(scene):
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    [held] = scene.proxy.sql("SELECT session_id FROM approvals ORDER BY created_at LIMIT 1")
    received = []
    with chromium() as browser:
        page = browser.new_page()
        page.context.add_cookies([{"name": "steptape_token", "value": S["admin"], "url": scene.proxy.url}])
        for path in ("sessions", f"sessions/{held['session_id']}", "approvals", "budgets"):
            page.goto(f"{scene.proxy.url}/ui/{path}")
            wait_for(lambda: WITNESS in page.content())
            received.append(page.content())
    return "".join(received).encode()


@pytest.mark.parametrize(
    "output", [views, api, error_replies, alerts, metrics, tapes, dashboard, telemetry, data_folder, log]
)
def test_no_secret_is_in(scene, output):
    written = output(scene)
    assert WITNESS.encode() in written
    assert leaked(written) == {}


def test_no_secret_can_be_put_together_from_a_recorded_stream(scene):
    streams = [
        response.body
        for each in scene.sessions()
        for step in load_tape(scene.proxy.api.export_tape(each, mask=False), None).steps
        for response in (step.exchange.response, step.exchange.delivered)
        if response and b"data:" in response.body
    ]
    pieces = [
        re.findall(rb'"%b": ?"((?:[^"\\]|\\.)*)"' % name, body) for body in streams for name in FRAGMENTS
    ]
    joined = list(map(b"".join, pieces))
    assert sum(f"{WITNESS} [REDACTED]".encode() in text for text in joined) >= 2 * len(APIS) + 1
    assert leaked(b" ".join(joined)) == {}


def test_a_run_that_repeats_its_key_is_still_one_session(scene):
    runs = scene.proxy.sql("SELECT steps, tool_calls FROM sessions WHERE query LIKE 'Who is%'")
    assert runs == [{"steps": 2, "tool_calls": 1}] * 2 * len(APIS)
