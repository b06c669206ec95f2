"""What stops a run: budgets and the loop breaker."""
