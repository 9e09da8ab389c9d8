"""Fair queueing of the ledger's input: each tenant's input waits in lanes of its own, which take turns.

`frames` queues the intake's batches and the gateways' requests. `own_topics` follows the policy and fetches
the tenants' own topics, each into an `own_topic`. The round robin itself is `term/turns.py`.
"""
