"""What is stored of experiments."""

TABLES = ""
INDEXES = ""
