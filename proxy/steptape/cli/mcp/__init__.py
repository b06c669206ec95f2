"""`steptape mcp`: stands between an MCP client and a stdio server."""
