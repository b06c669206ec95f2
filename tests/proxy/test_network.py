"""TLS and corporate proxies, against a TLS upstream and a CONNECT proxy on loopback."""

import http.server
import select
import socket
import ssl
import threading

import pytest
import trustme


class Upstream(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


class Tunnel(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.targets.append(self.path)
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
def private(request, tmp_path):
    """The settings for an upstream whose certificate a private authority signed."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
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
