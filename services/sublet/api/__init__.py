"""Sublet's public data model. It does no I/O, and depends on no other part of Sublet.

`events` and `envelope` define what goes on the Kafka topics, `policy` the custom resources, and `gateway` the
HTTP bodies. `selection` compiles a task's node selector. The other modules parse values and word errors.
"""
