"""Explains the result of each plan. Nothing here changes a worker.

reporter   produces the warnings, pool summaries and `reservation` events
summary    says what a pool has, and why it has no more
obstacles  finds the causes that waiting will not mend
waits      measures how long each pool has waited for reserved capacity
"""
