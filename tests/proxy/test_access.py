"""Hosts, origins, tokens and roles."""

import pytest

from tests.support import Call, Say, weather

ROLES = ("app", "viewer", "approver")
TOKENS = {
    "token": "admin-token-1",
    "tokens": [
        {"name": name, "token": f"{name}-token-1", "role": name.rstrip("2")} for name in (*ROLES, "app2")
    ],
}
PATHS = ("/api/approvals", "/metrics", "/ui/", "/openai/v1/models")


def bearer(name):
    return {"authorization": f"Bearer {name}-token-1"}


def agent_of(proxy, name, **options):
    agent = proxy.agent(**options)
    agent.url += f"/k/{name}-token-1"
    return agent


@pytest.mark.parametrize(
    ("headers", "setting"),
    [
        ({"host": "rebound.example"}, "allowed_hosts"),
        ({"host": "127.0.0.1.rebound.example"}, "allowed_hosts"),
        ({"origin": "https://other.example"}, "allowed_origins"),
        ({"origin": "http://127.0.0.1:1"}, "allowed_origins"),
        ({"origin": "null"}, "allowed_origins"),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, "allowed_origins"),
    ],
)
def test_another_sites_page_can_neither_read_nor_act(proxy, provider, headers, setting):
    for path in PATHS:
        reply = proxy.http.get(path, headers=headers)
        assert reply.status_code == 403 and setting in reply.text
    assert provider.requests == []


def test_settings_open_a_host_and_the_relay(start_proxy, provider):
    proxy = start_proxy(
        {"allowed_hosts": ["Host.Docker.Internal"], "allowed_origins": ["http://localhost:5173/"]}
    )
    assert proxy.agent(headers={"host": "host.docker.internal:4747"}).ask("Hi").status == 200
    origin = {"origin": "http://localhost:5173"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    preflight = proxy.http.options("/openai/v1/chat/completions", headers=origin | asking)
    assert (
        preflight.headers["access-control-allow-headers"] == "authorization" and len(provider.requests) == 1
    )
    for reply in (preflight, proxy.agent(headers=origin).ask("Hi").response):
        assert reply.is_success and reply.headers["access-control-allow-origin"] == origin["origin"]
    assert proxy.http.get("/api/approvals", headers=origin).status_code == 403


def test_with_a_token_everything_but_health_needs_one(start_proxy, provider):
    proxy = start_proxy(TOKENS, process=True)
    assert [proxy.http.get(path).status_code for path in (*PATHS, "/healthz")] == [401, 401, 303, 401, 200]
    assert proxy.http.get("/k/wrong/openai/v1/models").status_code == 401
    assert proxy.http.post("/ui/_dash-update-component").status_code == 401
    assert provider.requests == []

    sign_in = proxy.http.get("/ui/approvals?id=1").headers["location"]
    assert proxy.http.post(sign_in, data={"token": "app-token-1"}).status_code == 403
    signed_in = proxy.http.post(sign_in, data={"token": " viewer-token-1 "})
    assert (
        signed_in.headers["location"] == "/ui/approvals?id=1"
        and "HttpOnly" in signed_in.headers["set-cookie"]
    )
    assert proxy.http.get("/ui/").status_code == 200
    elsewhere = proxy.http.post("/ui/login?next=//other.example", data={"token": "viewer-token-1"})
    assert elsewhere.headers["location"] == "/ui/"

    proxy.http.get("/k/app-token-1/openai/v1/models")
    proxy.agent(headers={"x-steptape-token": "app-token-1"}, key="app-token-1").ask("Hi")
    assert len(provider.requests) == 2 and "token-1" not in repr(provider.requests)
    proxy.stop()
    files = [proxy.log_file, *(path for path in proxy.data.rglob("*") if path.is_file())]
    assert [path for path in files if b"token-1" in path.read_bytes()] == []


def test_an_app_can_neither_approve_its_calls_nor_raise_its_budget(start_proxy, provider):
    proxy = start_proxy(TOKENS | {"max_steps": 1, "tools": {"default": "ask", "approval_timeout_s": 0.1}})
    provider.queue(Say(calls=[Call("send_email")]))
    session = agent_of(proxy, "app").ask("Hi").session
    approval = f"/api/approvals/{proxy.sql('SELECT id FROM approvals')[0]['id']}"
    statuses = [
        proxy.http.post(approval, json={"decision": "approve"}, headers=bearer(role)).status_code
        for role in ROLES
    ]
    assert statuses == [403, 403, 200]
    assert proxy.sql("SELECT decided_by FROM approvals") == [{"decided_by": "approver"}]
    statuses = [
        proxy.http.post("/api/sql", json={"sql": "SELECT 1"}, headers=bearer(role)).status_code
        for role in ROLES
    ]
    assert statuses == [403, 200, 200]
    raising = proxy.http.post(f"/api/sessions/{session}/limits", json={"max_steps": 9}, headers=bearer("app"))
    assert raising.status_code == 403 and "role app" in raising.text
    assert agent_of(proxy, "viewer").ask("Hi").status == 403


def test_sessions_never_link_across_app_tokens(start_proxy, provider):
    proxy = start_proxy(TOKENS)
    provider.script = weather.SCRIPT
    first = agent_of(proxy, "app", tools=[weather.get_weather])
    answer = first.ask(weather.QUERY)
    first.use_tools(answer.calls)
    assert agent_of(proxy, "app2", history=list(first.history)).send().session != answer.session
    assert (
        agent_of(proxy, "app2", headers={"x-steptape-session": answer.session}).ask("Hi").session
        != answer.session
    )
    assert first.send().session == answer.session


def test_a_relayed_page_cannot_run_as_the_dashboard(proxy):
    assert (
        proxy.http.get("/openai/page", headers={"accept": "text/html"}).headers["content-security-policy"]
        == "sandbox"
    )


def test_a_replay_prefix_cannot_write_into_another_session(start_proxy):
    proxy = start_proxy(TOKENS)
    session = agent_of(proxy, "app").ask("Hi").session
    intruder = agent_of(proxy, "app2")
    intruder.url += f"/r/{session}"
    assert intruder.ask("Me too").status == 404
    assert proxy.sql("SELECT query FROM steps") == [{"query": "Hi"}]
