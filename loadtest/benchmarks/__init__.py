"""Benchmarks. Run one with `python -m loadtest.benchmarks.NAME`. The manual has the figures.

No server   balancing, departments, estimate, large_grid, month, node_selection, simulate, startup,
            tls_handshakes, tracing, waiting_pods
Kafka       backlog, flood, gateway, intake, sharding
Kubernetes  headroom, and with Kafka too: failover, story, comparisons.*, sources.{reaction,cost}

`measuring` and `ledger_rig` are shared by the others.
"""
