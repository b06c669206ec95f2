"""One request on its way to an upstream, and its reply on the way back."""
