"""The server: its socket, who may reach it, and where each path goes."""
