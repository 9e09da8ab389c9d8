"""Runs tasks on a worker: `worker_loop` leases them, and `functions` or `command` runs each attempt."""
