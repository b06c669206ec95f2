"""An MCP weather server, and a client that reaches it through Steptape."""

import json
import ssl
import time
from contextlib import ExitStack
from typing import Any

import httpx

from steptape.cli.demo.props import weather_report
from steptape.cli.scripted import Asked, Provider, Raw

VERSION = "2026-07-28"
GET_WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city now, and tomorrow's chance of rain.",
    "inputSchema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def set_up(stack: ExitStack) -> dict[str, Any]:
    return {"mcp": {"weather": {"url": stack.enter_context(Provider(_answer)).url}}}


def ask(steptape_url: str, method: str, **params: Any) -> Any:
    """One request of the stateless protocol. Gives its result."""
    meta = {"io.modelcontextprotocol/protocolVersion": VERSION}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    # Only loopback is called, so no time goes on loading certificates.
    with httpx.Client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), trust_env=False, timeout=600) as http:
        return http.post(f"{steptape_url}/mcp/weather", json=request).json()["result"]


def _answer(asked: Asked) -> Raw:
    request = asked.json
    if request["method"] == "tools/list":
        result: dict[str, Any] = {"tools": [GET_WEATHER]}
    else:
        time.sleep(0.08)  # the weather station's time
        report = weather_report(request["params"]["arguments"]["city"])
        result = {"content": [{"type": "text", "text": json.dumps(report)}], "isError": False}
    response = {"jsonrpc": "2.0", "id": request["id"], "result": result | {"resultType": "complete"}}
    return Raw([json.dumps(response).encode()])
