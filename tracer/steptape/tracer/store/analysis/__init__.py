"""What is worked out from stored steps, in the background: problems, prompt versions and cache losses."""
