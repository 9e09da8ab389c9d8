"""The ledger's HTTP API. A gateway is stateless and decides nothing, so any number can run side by side.

`server` passes a request to `handler`, which authenticates it, lets `flow_control` admit it, and calls its
function in `routes`. That reaches the ledger over Kafka through `context` and `ledger_client`. `acceptor`,
`lingering` and `draining` manage connections at their start, after a refusal, and at shutdown.
"""
