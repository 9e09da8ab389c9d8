"""Sublet's own queue, in which the ledger hands out tasks, tracks leases and retries failures.

`backend` is the entry point. `task_queue` stores the open tasks, and orders those that wait.
`dispatcher` gives tasks to the workers that claim them, and `jobs` gives tasks to Jobs. Both use `attempts`
to begin and end an attempt.
"""
