"""Tools that run outside a model call: what MCP requests and decorated functions have in common."""
