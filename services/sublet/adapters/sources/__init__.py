"""Makes `queue-depth` from Prometheus, for an application that writes no events."""
