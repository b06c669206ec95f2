"""Totals by session and by hour, kept so that no list adds up all steps."""
