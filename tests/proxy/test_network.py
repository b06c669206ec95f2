"""TLS and corporate proxies, against a TLS upstream and a CONNECT proxy on loopback."""

import base64
import http.server
import select
import socket
import ssl
import threading

import httpx
import pytest
import trustme


class Upstream(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.login, self.server.name = self.headers["proxy-authorization"], self.headers["x-name"]
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


class Tunnel(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.targets.append(self.path)
        self.server.login = self.headers["proxy-authorization"]
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: upstream, upstream: self.connection}
            while ready := select.select(list(other), [], [], 5)[0]:
                if not (data := ready[0].recv(65536)):
                    break
                other[ready[0]].sendall(data)


def serve(request, handler, tls=None):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.targets = []
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    return server


@pytest.fixture
def private(request, tmp_path, monkeypatch):
    """The settings for an upstream whose certificate a private authority signed."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    request.node.tls = tls
    url = f"https://127.0.0.1:{serve(request, Upstream, tls).server_port}"
    return {"upstreams": {"private": {"url": url}}, "ca_file": str(tmp_path / "ca.pem")}


def test_a_private_authority_must_be_named(start_proxy, private, monkeypatch):
    assert start_proxy(private).http.get("/private/v1/models").status_code == 200
    ca_file = private.pop("ca_file")
    refused = start_proxy(private).http.get("/private/v1/models")
    assert refused.status_code == 502 and "certificate" in refused.text
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    assert start_proxy(private).http.get("/private/v1/models").status_code == 200


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("example.org", 1), ("example.org, 127.0.0.1", 0)])
def test_https_proxy_and_no_proxy(request, start_proxy, private, monkeypatch, no_proxy, tunnels):
    tunnel = serve(request, Tunnel)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{tunnel.server_port}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert start_proxy(private).http.get("/private/v1/models").status_code == 200
    assert len(tunnel.targets) == tunnels


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)


def test_a_proxy_may_itself_speak_tls_or_refuse(request, start_proxy, private, monkeypatch):
    tunnel = serve(request, Tunnel, request.node.tls)
    monkeypatch.setenv("HTTPS_PROXY", f"https://127.0.0.1:{tunnel.server_port}")
    monkeypatch.setenv("NO_PROXY", "example.org")
    assert (start_proxy(private).http.get("/private/v1/models").text, len(tunnel.targets)) == ("{}", 1)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{serve(request, Refusing).server_port}")
    assert "the proxy answered HTTP 407" in start_proxy(private).http.get("/private/v1/models").text


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_gets_its_password_as_utf8(request, start_proxy, private, monkeypatch, scheme):
    outbound = serve(request, Tunnel if scheme == "https" else Upstream)
    monkeypatch.setenv("ALL_PROXY", f"http://me:%E5%AF%86%2F@127.0.0.1:{outbound.server_port}")
    monkeypatch.setenv("NO_PROXY", "example.org")
    upstream = private["upstreams"]["private"]
    upstream["url"] = upstream["url"].replace("https", scheme)
    assert start_proxy(private).http.get("/private/v1/models").status_code == 200
    assert outbound.login == "Basic " + base64.b64encode("me:密/".encode()).decode()


def test_a_malformed_proxy_url_is_not_shown_to_the_app(request, start_proxy, private, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:x/secret@127.0.0.1:{serve(request, Tunnel).server_port}")
    monkeypatch.setenv("NO_PROXY", "example.org")
    refused = start_proxy(private).http.get("/private/v1/models")
    assert refused.status_code == 502 and "Invalid port" in refused.text and "secret" not in refused.text


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_header_keeps_its_letters(request, start_proxy, encoding):
    upstream = serve(request, Upstream)
    proxy = start_proxy({"upstreams": {"own": {"url": f"http://127.0.0.1:{upstream.server_port}"}}})
    httpx.get(f"{proxy.url}/own/v1/models", headers={"x-name": "café".encode(encoding)}, trust_env=False)
    assert upstream.name.encode("latin-1") == "café".encode()
