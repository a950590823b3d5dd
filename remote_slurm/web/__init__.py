"""The read-only API, the dashboard and the metrics."""
