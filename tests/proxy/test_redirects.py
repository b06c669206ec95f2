"""Replies whose headers matter more than their bodies."""

import pytest

from tests.support import Raw


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("/base/v2/models?a=1", "{proxy}/k/token-1/own/v2/models?a=1"),
        ("{provider}/base/v2/models", "{proxy}/k/token-1/own/v2/models"),
        ("models/", "{proxy}/k/token-1/own/v1/models/"),
        ("/basement", "{provider}/basement"),
        ("https://files.example/a?b=c", "https://files.example/a?b=c"),
    ],
)
def test_a_redirect_within_the_upstream_stays_behind_the_proxy(start_proxy, provider, location, expected):
    proxy = start_proxy({"token": "token-1", "upstreams": {"own": {"url": f"{provider.url}/base"}}})
    provider.queue(Raw(status=307, headers={"location": location.format(provider=provider.url)}))
    reply = proxy.http.get("/k/token-1/own/v1/models")
    assert reply.next_request.url == expected.format(proxy=proxy.url, provider=provider.url)


def test_a_key_that_a_header_repeats_is_not_stored(proxy, provider):
    key = "secret-0123456789"
    provider.queue(Raw(headers={"x-goog-upload-url": f"{provider.url}/upload/v1/files?key={key}&id=7"}))
    reply = proxy.http.post(f"/gemini/upload/v1/files?key={key}")
    proxy.wait_for_rows("SELECT id FROM steps")
    kept = repr(proxy.services.store.exchange(reply.headers["x-steptape-step"]))
    assert key in reply.headers["x-goog-upload-url"] and "id=7" in kept and key not in kept


@pytest.mark.parametrize("status", [204, 304])
def test_a_reply_with_no_body_may_state_a_length(proxy, provider, status):
    provider.script = lambda asked: Raw(status=status, headers={"content-length": "20"})
    replies = [proxy.http.get("/openai/v1/models") for _ in range(2)]
    assert [reply.status_code for reply in replies] == [status] * 2
    assert len({reply.extensions["network_stream"] for reply in replies}) == 1
