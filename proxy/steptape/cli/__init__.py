"""The `steptape` command."""
