"""Faults on real servers: processes are killed and frozen while tenants lend and reclaim cores.

`trial` runs the faults of a `schedule` under the load of `traffic`. `injector` applies each fault,
`supervisor` restarts the processes, and `checks` judges the run. `data_loss` is a separate trial.
"""
