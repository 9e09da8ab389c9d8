"""Converts KEDA's and Kueue's objects to a policy, for `sublet import`. It does no I/O and reads no clock.

Start at `conversion`, which puts the policy together from what `keda` and `kueue` make. Both read through
`manifest`, which remembers what was read, so that every other field can be named.
"""
