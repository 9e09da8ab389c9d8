"""Converts KEDA's objects to a policy, for `sublet import`. It does no I/O and reads no clock.

Start at `conversion`, which puts the policy together. `scaled_object` makes one Pool, with a source from
each of its `triggers` and windows from `cron`. `settings` finds where a trigger keeps a value, and `secrets`
writes the commands that hand the credentials to Sublet. All of them read through `manifest`, which remembers
what was read, so that every other field can be named.
"""
