"""What the observer reports about the pools' pods, and the public `worker-changed` events."""
