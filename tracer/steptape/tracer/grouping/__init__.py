"""Evidence that ties a request to the reply that it continues."""
