"""What an app may import."""
