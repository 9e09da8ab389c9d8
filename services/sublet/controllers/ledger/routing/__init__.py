"""Chooses the pool of a submitted task, or says why no pool can take it.

`router` is the entry point. It uses `slots` to compare requests with pools, `memory` to predict a task's peak
memory, and `limits` to check a task that has a token or a placement.
"""
