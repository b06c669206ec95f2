"""Alerts on rates, cost, latency and scores."""
