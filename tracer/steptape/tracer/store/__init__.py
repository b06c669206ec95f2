"""Where records are kept: the only code that knows SQL."""
