"""One module for each group of commands. A docstring is that command's help."""
