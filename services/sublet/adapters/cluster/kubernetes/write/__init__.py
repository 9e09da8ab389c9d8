"""Writes to the API server. `calls` dispatches each call of the port, and `limiter` bounds concurrency."""
