"""Replays, forks and re-runs: answering an app from a recorded session."""
