"""Records as OpenTelemetry spans and metrics, and as Prometheus metrics."""
