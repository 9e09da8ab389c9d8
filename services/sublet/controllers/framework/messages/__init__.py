"""The messages between controllers, with one module for each sender or topic. Most are reports.

A report states facts and not steps: it holds the rows that changed, or every row if it is `full`, as
`replication` describes. Pools, workers and tasks are keyed by `tenant/name`. Messages are stored in Kafka, so
a renamed field needs `stored_as`, and a new kind needs a tag in `runtime/wire.py`.
"""
