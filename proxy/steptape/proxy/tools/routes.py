"""The first path segments that lead to tools, and not to an upstream."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from steptape.proxy.mcp.core import Core
from steptape.proxy.mcp.http import McpOverHttp
from steptape.proxy.mcp.stdio import McpOverStdio
from steptape.proxy.relay.downstream import Downstream
from steptape.proxy.relay.inbound import Inbound
from steptape.proxy.tools.functions import Functions
from steptape.proxy.tools.steps import ToolSteps

if TYPE_CHECKING:
    from steptape.proxy.services import Services


def tool_routes(services: "Services") -> dict[str, Callable[[Inbound, Downstream], Awaitable[None]]]:
    steps = ToolSteps(services)
    core = Core(services, steps)
    return {
        "mcp": McpOverHttp(services, core).handle,
        "_mcp": McpOverStdio(services.live, core).handle,
        "_tools": Functions(steps).handle,
    }
