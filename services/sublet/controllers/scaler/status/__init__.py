"""Explains the result of each plan. Nothing here changes a worker.

reporter   produces the warnings, pool summaries and `reservation` events
pools      says what a pool has, and why it has no more
waits      measures how long each pool has waited for reserved capacity
"""
