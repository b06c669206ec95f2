"""Wire formats: the only code that knows the field names of a provider."""
