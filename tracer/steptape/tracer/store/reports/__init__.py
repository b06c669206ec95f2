"""What the dashboard reads. Each query runs on both databases."""
