"""What happened: wire formats, grouping, prices, records and their store."""
