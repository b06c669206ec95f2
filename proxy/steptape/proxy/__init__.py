"""What to do about it: relay, budgets, guards, approvals, alerts and replay."""
