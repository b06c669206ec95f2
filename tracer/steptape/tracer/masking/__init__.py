"""Keeping secrets, or all content, out of what Steptape writes."""
