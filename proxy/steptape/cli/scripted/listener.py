"""The provider's HTTP server. It writes exactly the bytes that it is given, when it is told to."""

import selectors
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

from steptape.cli.scripted.script import Asked, Raw


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, answer: Callable[[Asked], Raw]) -> None:
        self.answer = answer
        self.closed = False
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_close(self) -> None:
        self.closed = True
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener

    def _serve(self) -> None:
        if len(self.headers.get_all("host", ())) > 1:  # As real servers do.
            return self.send_error(400, "Several Host headers")
        headers = {name.lower(): ", ".join(self.headers.get_all(name, ())) for name in self.headers}
        asked = Asked(self.command, self.path, headers, b"".join(self._body()))
        if self.server.closed:
            raise ConnectionAbortedError
        try:
            self._write(asked, self.server.answer(asked))
        except ConnectionError:
            asked.hung_up.set()
            raise

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are kept by the provider, not printed."""

    def _body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def _write(self, asked: Asked, raw: Raw) -> None:
        bodiless = self.command == "HEAD" or raw.status in (204, 304)
        chunked = not bodiless and "content-length" not in map(str.lower, raw.headers)
        head = self._head(raw, chunked)
        for chunk in raw.chunks:
            if not isinstance(chunk, bytes):
                self._wait(chunk)
            elif not bodiless:
                asked.sent += chunk
                self.wfile.write(
                    head + (b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked and chunk else chunk)
                )
                head = b""
        if raw.cut:
            self.close_connection = True
        else:
            self.wfile.write(head + (b"0\r\n\r\n" if chunked else b""))

    def _head(self, raw: Raw, chunked: bool) -> bytes:
        headers = {**raw.headers, **({"transfer-encoding": "chunked"} if chunked else {})}
        phrase = self.responses.get(raw.status, ("Unknown",))[0]
        lines = [f"HTTP/1.1 {raw.status} {phrase}", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _wait(self, gate: threading.Event | float) -> None:
        if not isinstance(gate, threading.Event):
            time.sleep(gate)
            return
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            while not gate.wait(0.02):
                if self.server.closed or (
                    selector.select(0) and not self.connection.recv(1, socket.MSG_PEEK)
                ):
                    raise ConnectionAbortedError
