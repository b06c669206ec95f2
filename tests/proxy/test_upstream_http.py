"""What upstreams really do on an HTTP connection, from a server that writes the bytes that it is given."""

import socketserver
import threading

import httpx
import pytest

from tests.proxy.test_network import private, serve  # noqa: F401
from tests.support import wait_for

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
CLOSE = object()


class Scripted(socketserver.StreamRequestHandler):
    """Each request gets the next list of the server's `replies`."""

    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline().removesuffix(b"\r\n") + b"\n", b"\n")):
            self.server.targets.append((self.client_address, head.decode().splitlines()))
            for part in self.server.replies.pop(0):
                if part is CLOSE:
                    return
                part(self.connection) if callable(part) else self.wfile.write(part)


@pytest.fixture
def upstream(request, start_proxy):
    server = serve(request, Scripted)
    server.daemon_threads, server.block_on_close = True, False
    server.proxy = start_proxy({"upstreams": {"own": {"url": f"http://127.0.0.1:{server.server_port}"}}})
    server.ask = lambda method="GET": server.proxy.http.request(method, "/own/v1/models")
    return server


def test_each_way_to_end_a_body_is_read_and_only_a_clean_connection_is_used_again(upstream):
    cases = [  # The method, the reply, its body, and whether the next request may follow it.
        ("GET", [OK], b"ok", True),
        ("GET", [b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n", OK], b"ok", True),
        ("GET", [CHUNKED, b"2\r\nok\r\n0\r\nlink: late\r\n\r\n"], b"ok", True),
        ("GET", [b"HTTP/1.1 200 OK\ncontent-length: 2 \n\nok"], b"ok", True),
        ("GET", [OK.replace(b"\r\n", b"\r\nx-folded: a\r\n b\r\n", 1)], b"ok", True),
        ("GET", [b"HTTP/1.1 204 No Content\r\n\r\n"], b"", True),
        ("GET", [OK + OK.replace(b"ok", b"no")], b"ok", False),
        ("GET", [OK.replace(b"\r\n", b"\r\nconnection: close\r\n", 1)], b"ok", False),
        ("GET", [b"HTTP/1.0 200 OK\r\n\r\no", b"k", CLOSE], b"ok", False),
        ("HEAD", [OK.removesuffix(b"ok")], b"", False),
    ]
    for method, parts, body, is_reused in cases:
        upstream.replies = [parts, [OK]]
        reply = upstream.ask(method)
        assert (reply.is_success, reply.content, reply.headers.get("link")) == (True, body, None), parts
        assert upstream.ask().content == b"ok", parts
        assert (upstream.targets[-1][0] == upstream.targets[-2][0]) == is_reused, parts


def test_a_broken_reply_is_an_error_and_only_a_read_is_sent_again(upstream):
    upstream.replies = [[b"SSH-2.0\r\n"], [b"HTTP/1.1 200 OK\r\nx: " + b"a" * 2**21], [OK[:-1], CLOSE]]
    assert "not valid HTTP" in upstream.ask().text
    assert "headers are over 1 MB" in upstream.ask().text
    with pytest.raises(httpx.RemoteProtocolError):
        upstream.ask()
    upstream.replies = [[OK], [CLOSE], [OK], [CLOSE]]
    assert [upstream.ask(method).status_code for method in ("GET", "GET", "POST")] == [200, 200, 502]
    assert upstream.replies == [] and "content-length: 0" in upstream.targets[-1][1]


def test_an_app_that_does_not_read_slows_the_upstream(upstream):
    piece, stalled, sent = b"%x\r\n%b\r\n" % (2**16, bytes(2**16)), threading.Event(), []

    def flood(connection):
        connection.settimeout(1)
        while not stalled.is_set() and len(sent) < 900:
            rest = memoryview(piece)
            while rest:
                try:
                    rest = rest[connection.send(rest) :]
                except TimeoutError:
                    stalled.set()
            sent.append(2**16)

    upstream.replies = [[CHUNKED, flood, b"0\r\n\r\n"]]
    with upstream.proxy.http.stream("GET", "/own/v1/files/f/content") as reply:
        wait_for(stalled.is_set)
        assert len(reply.read()) == sum(sent)


def test_a_large_reply_over_tls_is_whole_when_the_upstream_then_closes(request, start_proxy, private):  # noqa: F811
    server = serve(request, Scripted, request.node.tls)
    private["upstreams"]["private"]["url"] = f"https://127.0.0.1:{server.server_port}"
    proxy = start_proxy(private)
    for size in (400_000, 600_000, 1_300_000, 3_100_000, 9_000_000):
        server.replies = [[b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + bytes(size), CLOSE]]
        assert len(proxy.http.get("/private/v1/files/f/content").content) == size
