"""Health checks, Prometheus metrics and the export of traces."""
