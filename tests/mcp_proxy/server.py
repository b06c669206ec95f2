"""An MCP server on the official SDK: `server.py LOG` for stdio, `server.py LOG PORT` for HTTP.

It writes a line to LOG when it starts, and for each thing that a tool does.
"""

import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("weather", log_level="CRITICAL")


class Confirmation(BaseModel):
    ok: bool


def did(what):
    with Path(sys.argv[1]).open("a", encoding="utf-8") as log:
        print(what, file=log)


@server.tool()
async def get_weather(city: str, units: str = "metric") -> str:
    """The weather in a city now."""
    did(f"get_weather {city}")
    await anyio.sleep(0.05)
    return f"{city}: {len(city) * 3} °C"


@server.tool()
def send_email(to: str, copy: str = "nobody") -> str:
    did(f"send_email {to}")
    return "sent"


@server.tool()
def drop_table() -> str:
    did("drop_table")
    return "dropped"


@server.tool()
def fail() -> str:
    raise ToolError("the station is offline")


@server.tool()
async def hang(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "halfway")
    try:
        await anyio.sleep_forever()
    finally:
        did("hang cancelled")


def confirm(path: str) -> Elicit[Confirmation]:
    return Elicit(f"Delete {path}?", Confirmation)


@server.tool()
def delete(path: str, answer: Annotated[Confirmation, Resolve(confirm)]) -> str:
    did(f"delete {path}")
    return f"deleted={answer.ok}"


@server.resource("weather://stations")
def stations() -> str:
    return "Oslo, Bern"


@server.prompt()
def forecast(city: str) -> str:
    return f"Forecast {city}"


if __name__ == "__main__":
    did("started")
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
