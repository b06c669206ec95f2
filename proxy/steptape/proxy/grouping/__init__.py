"""Finding the session, agent and turn that a request belongs to."""
