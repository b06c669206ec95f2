"""The order of the stages, for a model call and for a tool's run."""
