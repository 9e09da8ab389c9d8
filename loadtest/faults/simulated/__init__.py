"""Deterministic simulation testing: the real runtime and journals in virtual time, with faults from a seed.

`trial` runs one seed. `scenario` draws a small grid, and `world` runs it, with `applications`, `own_queue`,
`poller`, `api_server`, `bus_connection` and `process` as its parts. `injector` adds infrastructure faults,
and `mistakes` adds users' errors. `call_checker`, `guarantee_checker`, `convergence` and the auditor judge
the run.
"""
