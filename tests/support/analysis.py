"""Runs the analysis on a store that no proxy serves."""

from steptape.tracer.store.analysis.runner import Runner


def analyse(store, *makers):
    """Each of `makers` gives an analyser."""
    runner = Runner(lambda: [make() for make in makers])
    while runner.run_batch(store.caught_up(), yielding=False):
        pass
