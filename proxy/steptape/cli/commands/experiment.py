def experiment() -> None:
    """Try one edit on many sessions."""
