"""State that requests share while they run: links, spend, approvals, replay cursors."""
