"""What went wrong in a step, in words that are the same each time that it goes wrong that way."""
