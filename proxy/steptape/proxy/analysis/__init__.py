"""Runs the analysis of stored steps beside the traffic."""
