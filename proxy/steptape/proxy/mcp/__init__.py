"""MCP: one core that decides and records, and the two transports that ask it."""
