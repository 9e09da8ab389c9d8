"""The ledger tracks which tasks are open and which workers are busy, and reports that to the scaler.

A tenant's tasks wait either in its application's queue (`external`), which the ledger only observes, or in
Sublet's own queue (`queue`), which the ledger runs. `backends` has the interface of the two, and chooses
between them. Both rely on `routing` to pick a pool, on `tasks` for a task's state, and on `gangs` for tasks
with a placement. Start reading at `service`, which wires the parts together and orders the phases of a step.

Tasks, workers and pools are keyed by `tenant/name` throughout.
"""
