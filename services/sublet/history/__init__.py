"""What has happened in an installation, for those who ask. It decides nothing.

model      the `Chronicle`, which is fed events and reports; its parts are `tasks`, `crew` and `series`
status     how things stand now
inquiry    the story of one task, worker, pool or node in `sentences`, then its `present` or its `waiting`
usage      core-hours, for each of the `periods`
workload   the tasks of a recording, for `simulate`
text       names as they can safely be shown, and `tables` of them

Only these have I/O or a clock:

archive    puts events in order, on a `spool`
reports    asks the services what they know
live       reads the topics, and follows them
"""
