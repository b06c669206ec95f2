"""What all requests of a session share: its state, its labels and its indexes."""
