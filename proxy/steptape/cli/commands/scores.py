def score() -> None:
    """Score a session."""


def explain() -> None:
    """What goes with a low score."""
