"""Whole installations of Sublet, for benchmarks, fault runs and tests.

`rig` is the usual start: an `installation` (or one from the `chart`), with an `application` for each tenant
and a `recorder`. `own_queue`, `standby` and `headroom` are variants. The other modules are small tools.
"""
