"""What a tool's name says about where it runs, and what it does."""

import re

from steptape.tracer.conversation import ToolCall

_HANDOFF = re.compile(r"(?:transfer|hand_?off)(?:_back)?_to_(\w+)|hand_?off", re.IGNORECASE)
_TARGET_ARGUMENT = re.compile(r'"(?:to_agent|agent_name|agent)"\s*:\s*"([^"\\]{1,60})"')


def mcp_server_of(call: ToolCall) -> str | None:
    """The server in `mcp__server__tool` (Claude Code, Codex, providers) or `mcp_server_tool` (Gemini CLI)."""
    name = call.full_name
    separator = "__" if name.startswith("mcp__") else "_"
    prefix, _, rest = name.partition(separator)
    server, _, tool = rest.partition(separator)
    return server if prefix == "mcp" and server and tool else None


def handoff_target(tool_name: str, arguments: str) -> str | None:
    """Some frameworks have a tool for each agent, and some one tool that takes the agent's name."""
    match = _HANDOFF.fullmatch(tool_name)
    if match is None:
        return None
    named = _TARGET_ARGUMENT.search(arguments) if match[1] in (None, "agent") else None
    return named[1] if named else match[1]
