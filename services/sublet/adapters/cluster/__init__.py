"""Implementations of the `Cluster` port, which `controllers.framework.cluster` defines.

`kubernetes` talks to a real API server, and `dry_run` wraps it so that nothing is written. `simulated` is a
cluster in memory for virtual time, and `embedded` runs that cluster in real time.
"""
