"""Asks the Steptape server about each message, and decides in its place while it cannot be reached."""

import json
import os
import time
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib.parse import urlencode

from steptape.cli import output
from steptape.cli.mcp.finding import Finder
from steptape.client.channel import TIMEOUT_S, Channel
from steptape.tracer.errors import SteptapeError, UnavailableError
from steptape.tracer.formats import mcp

# Longer than the server waits for its store and for Valkey, after which it still knows the stops.
_TIMEOUT_S = 10
_REST_S = 60


class Instruction(NamedTuple):
    answer: bytes | None = None
    """What the client gets, with the server not asked. Empty for nothing at all."""
    step: str | None = None
    """Set if Steptape wants to hear how the request ends."""


Pending = Callable[[Callable[[], bool]], Instruction]
"""Waits for an instruction, for as long as its argument says that the client still wants one."""


class McpControlClient:
    def __init__(self, name: str, finder: Finder) -> None:
        self._name, self._finder = name, finder
        self._headers = {mcp.CONNECTION_HEADER: os.urandom(8).hex()}
        self._guarded: bool | None = None
        self._said: str | None = None
        self._resting_until = 0.0
        self.is_replay = self.is_strict = bool(finder.run and finder.run.is_replay)

    def greet(self) -> None:
        try:
            hello = self._heard(self._ask("hello", b""))
            self.is_replay, self.is_strict = hello["replay"], hello["strict"]
        except SteptapeError as error:
            self._must_refuse(error)
        if self.is_strict:
            output.note(f"this is a replay, so the MCP server {self._name} is not started.")

    def begin(self, line: bytes, message: mcp.Message) -> Instruction | Pending:
        try:
            channel, reply = self._open("begin", line)
            if reply.chunked and reply.status == 200:
                return lambda is_wanted: self._wait(reply, message, is_wanted)
            return self._instruction(channel.read(reply))
        except SteptapeError as error:
            return self._alone(line, message, error)

    def end(self, step: str, request: bytes, reply: bytes, latency_ms: float, problem: str = "") -> bytes:
        """Gives the reply as the client is to have it."""
        query = {
            "step": step,
            "latency_ms": round(latency_ms, 3),
            **({"problem": problem} if problem else {}),
        }
        try:
            answer = self._ask(f"end?{urlencode(query)}", request + b"\n" + reply).get("answer")
        except SteptapeError as error:
            output.note(f"a request to the MCP server {self._name} is not recorded. {error}")
            return reply
        return answer.encode() if answer else reply

    def _wait(self, reply: HTTPResponse, message: mcp.Message, is_wanted: Callable[[], bool]) -> Instruction:
        body = b""
        try:
            with reply:
                while is_wanted() and (chunk := reply.read1()):
                    body = (body + chunk).lstrip()
            return self._instruction(json.loads(body)) if is_wanted() else Instruction(b"")
        except (OSError, ValueError, HTTPException):
            return Instruction(_refusal(message, "Steptape went away while this call was waiting for it."))

    def _instruction(self, said: dict[str, Any]) -> Instruction:
        answer = self._heard(said).get("answer")
        if answer and said.get("refusal"):
            what = "THE REPLAY DOES NOT COVER" if said["refusal"] == "replay" else "refused a request to"
            output.note(f"{what} the MCP server {self._name}. {mcp.read(answer.encode()).failure}")
        return Instruction(None if answer is None else answer.encode(), said.get("step"))

    def _heard(self, said: dict[str, Any]) -> dict[str, Any]:
        self._guarded = bool(said.get("guarded"))
        if self._said:
            self._said = None
            output.note(f"Steptape answers now, and records the MCP server {self._name}.")
        return said

    def _alone(self, line: bytes, message: mcp.Message, error: SteptapeError) -> Instruction:
        must_refuse = self._must_refuse(error)
        may_act = self.is_strict or message.method == mcp.CALL_TOOL or mcp.ambiguity(line)
        if must_refuse and may_act:
            return Instruction(
                _refusal(message, f"Steptape cannot check this request, so it is refused. {error}")
            )
        return Instruction()

    def _must_refuse(self, error: SteptapeError) -> bool:
        """A server that turns the wrapper away may have rules, and has not said."""
        guarded = self._guarded
        if guarded is None:
            guarded = not isinstance(error, UnavailableError) or self._finder.has_rules
        if self.is_replay:
            fate = "are refused, since this is a replay"
        elif guarded:
            fate = "are refused, since tool rules may apply"
        else:
            fate = "pass through, and are not recorded"
        if fate != self._said:
            self._said = fate
            output.note(f"{error} For now, calls to the MCP server {self._name} {fate}.")
        return self.is_replay or guarded

    def _ask(self, action: str, body: bytes) -> dict[str, Any]:
        channel, reply = self._open(action, body)
        return channel.read(reply)

    def _open(self, action: str, body: bytes) -> tuple[Channel, HTTPResponse]:
        """Where only the record is at stake, a silent Steptape holds up one message a minute."""
        if (channel := self._finder.channel()) is None:
            raise UnavailableError("No Steptape server runs (`steptape serve` starts one).")
        is_needed, started = self.is_replay or self._guarded, time.monotonic()
        if not is_needed and started < self._resting_until:
            raise UnavailableError(f"The Steptape server at {channel.url} has stopped answering.")
        try:
            path = f"/_mcp/{self._name}/{action}"
            return channel, channel.open(path, body, self._headers, TIMEOUT_S if is_needed else _TIMEOUT_S)
        except UnavailableError:
            if time.monotonic() - started >= _TIMEOUT_S:
                self._resting_until = time.monotonic() + _REST_S
            raise


def _refusal(message: mcp.Message, text: str) -> bytes:
    if message.method and not message.is_request:
        return b""
    return (mcp.tool_failure_for if message.method == mcp.CALL_TOOL else mcp.error_for)(message, text)
