"""The ledger's HTTP API. A gateway is stateless and decides nothing, so any number can run side by side.

`server` authenticates a request and calls its handler in `routes`, which reaches the ledger over Kafka
through `ledger_client`. `acceptor` and `draining` manage connections at their start and at shutdown.
"""
