"""Sends tools' reports from a thread, so that the app waits for none of them."""

import atexit
import os
import threading
import time
from collections import deque

from steptape.client.channel import Channel
from steptape.tracer.errors import SteptapeError

_MAX_PENDING_BYTES = 64 * 2**20
_SEND_TIMEOUT_S = 5
_PROBE_TIMEOUT_S = 1
_PROBE_AGAIN_S = 60
_EXIT_WAIT_S = 2


class Reporter:
    def __init__(self) -> None:
        self._replays: dict[Channel, tuple[bool, float]] = {}
        self._reset()
        atexit.register(self.flush)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._pending: deque[tuple[Channel, bytes]] = deque()
        self._pending_bytes = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def send(self, channel: Channel, report: bytes) -> None:
        """`report` is a JSON object, to which the time of sending is added."""
        with self._changed:
            if self._pending_bytes + len(report) > _MAX_PENDING_BYTES:
                self.warn("too many reports are waiting to be sent")
                return
            if self._thread is None:
                thread = threading.Thread(target=self._keep_sending, name="steptape-reporter", daemon=True)
                thread.start()
                self._thread = thread
            self._pending.append((channel, report))
            self._pending_bytes += len(report)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._pending, _EXIT_WAIT_S)

    def is_replay(self, channel: Channel) -> bool:
        """A session's id that was set by hand may be a replay's. Only the server knows, and is asked once."""
        known, until = self._replays.get(channel, (False, 0))
        if time.monotonic() >= until:
            try:
                known, until = channel.ask("/_tools/mode", timeout_s=_PROBE_TIMEOUT_S)["replay"], float("inf")
            except SteptapeError:
                until = time.monotonic() + _PROBE_AGAIN_S
            self._replays[channel] = known, until
        return known

    def warn(self, problem: object) -> None:
        """Once, until a report gets through again."""
        import logging

        if not self._has_warned:
            self._has_warned = True
            log = logging.getLogger("steptape")
            log.warning("Steptape is not recording this app's tools, which run as usual: %s", problem)

    def _keep_sending(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                channel, report = self._pending[0]
            self._post(channel, report)
            with self._changed:
                self._pending.popleft()
                self._pending_bytes -= len(report)
                self._changed.notify_all()

    def _post(self, channel: Channel, report: bytes) -> None:
        try:
            channel.ask("/_tools/report", b'{"sent_at":%r,%b' % (time.time(), report[1:]), _SEND_TIMEOUT_S)
            self._has_warned = False
        except SteptapeError as error:
            self.warn(error)
