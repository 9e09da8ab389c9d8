"""`sublet doctor` finds what would keep Sublet from working, and says how to fix it. It changes nothing.

`read_cluster` and `read_kafka` do all the I/O, and each returns a snapshot. The functions in `checks/` turn a
snapshot into `findings`, and `run_checks` lists those functions.
"""
