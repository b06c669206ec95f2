"""Why input that had been sent before was not read from a provider's cache. Nothing here does I/O."""
