"""The app's side of HTTP: its request as it arrived, and its connection."""
