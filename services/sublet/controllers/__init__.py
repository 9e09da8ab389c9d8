"""Every decision that Sublet makes. This package has no I/O and no clock.

`wiring` lists the services, each of which has a module or a package here. They share `framework`, which
defines a controller, and `workloads`, which has the kinds of pool. `metrics` reads their state for export.
"""
