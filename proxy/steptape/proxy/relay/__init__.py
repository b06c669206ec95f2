"""The stage that sends a request upstream and carries its reply to the app."""
