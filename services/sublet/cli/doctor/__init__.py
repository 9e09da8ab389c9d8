"""`sublet doctor`: finds what would keep Sublet from working, and says how to mend it. It changes nothing.

`read_cluster` and `read_kafka` do all the I/O, and each returns a snapshot. The checks are pure functions
from a snapshot to findings.
"""
