"""The official MCP client, on either transport and in either era, and an agent that uses it."""

import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from mcp.types import ElicitResult

from tests.support import STEPTAPE

SERVER = [sys.executable, str(Path(__file__).with_name("server.py"))]
ERAS = ["auto", "legacy"]
EVERY_WAY = pytest.mark.parametrize(
    ("transport", "era"), [(t, era) for t in ("http", "stdio") for era in ERAS]
)


class Blocking:
    """A client whose methods need no `await`."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def __getattr__(self, name):
        return lambda *args, **options: self.portal.call(
            partial(getattr(self.client, name), *args, **options)
        )

    def text(self, tool, **arguments):
        return self.call_tool(tool, arguments).content[0].text

    def start(self, tool, **arguments):
        """Gives a future."""
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)


@contextmanager
def connected(server, era="auto"):
    """`server` is a URL or a transport."""

    async def agree(context, params):
        return ElicitResult(action="accept", content={"ok": True})

    client = Client(server, mode=era, elicitation_callback=agree)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Blocking(portal, client)


def wrapped(log, *flags, env=None, errlog=sys.__stderr__):
    command = [*STEPTAPE, "mcp", "--name", "weather", *map(str, flags), "--", *SERVER, str(log)]
    return stdio_client(StdioServerParameters(command=command[0], args=command[1:], env=env), errlog)


def as_tool(client, name, known_as=None, **added):
    """An MCP tool for a scripted agent. `added` is what a framework adds to the model's arguments."""

    def call(**arguments):
        return client.text(name, **(added | arguments))

    call.__name__ = known_as or name
    return call
