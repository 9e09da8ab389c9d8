"""What all controllers share. Start with `controller`, which defines a controller's inputs and outputs.

A controller keeps durable state in the tables of a `store`, and its deadlines in `timers`. It reports its
state to others in `messages`, using `replication`, and keeps their reports in a `cache`. `bus` and `cluster`
are the interfaces to Kafka and Kubernetes, which `adapters/` implements. The other modules are shared types.
"""
