"""Converts KEDA's ScaledObjects to Pools.

Start at `pools`. `scaled_object` makes one Pool, with a source from each of its `triggers` and windows from
`cron`. `settings` finds where a trigger keeps a value, and `secrets` writes the commands that hand the
credentials to Sublet.
"""
