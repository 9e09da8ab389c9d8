"""Runs controllers against a bus and a cluster. All of a service's I/O is here, and none of its decisions.

`leadership` joins each service's consumer group, and starts a `term` for each shard that it is assigned. A
term restores the controller from its `journal`, steps it, and publishes its outputs. `wire` and `framing`
turn messages into Kafka records, and `topics` names and checks the topics. Nothing here knows a service by
name: `controllers/wiring.py` declares what each one needs.
"""
