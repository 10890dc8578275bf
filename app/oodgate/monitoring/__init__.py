"""The service's logs and metrics."""
