"""A task's state, whichever queue the task is in.

`record` has the state and its transitions, and `event_filter` decides which events cause one. Both are pure,
and `sublet.history` uses them too. `store` indexes the records, with `gang_store` for tasks with a placement
and `retention` for ended ones. `lifecycle` adds what the ledger does around a transition: it enforces limits,
publishes events and records spans (`tracing`). `names` detects two tasks under one name.
"""
