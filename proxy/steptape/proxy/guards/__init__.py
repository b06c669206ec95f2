"""What stops a tool call: rules and approvals."""
