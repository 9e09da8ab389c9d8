"""Implementations of `framework.bus.Bus`: `kafka` for real, `memory` for one process, and `dry_run`."""
