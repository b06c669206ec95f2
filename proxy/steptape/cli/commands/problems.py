def problems() -> None:
    """List problems."""
