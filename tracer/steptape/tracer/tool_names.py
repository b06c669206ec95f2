"""What a tool's name says about where it runs."""

from steptape.tracer.conversation import ToolCall


def mcp_server_of(call: ToolCall) -> str | None:
    """The server in `mcp__server__tool` (Claude Code, Codex, providers) or `mcp_server_tool` (Gemini CLI)."""
    name = call.full_name
    separator = "__" if name.startswith("mcp__") else "_"
    prefix, _, rest = name.partition(separator)
    server, _, tool = rest.partition(separator)
    return server if prefix == "mcp" and server and tool else None
