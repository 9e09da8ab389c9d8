"""A term is the time for which one process leads one shard of one service.

`startup` takes over the journal and starts the other parts. The `listener` reads the bus, and `cluster_input`
reads Kubernetes. Both fill the `inbox`. The `driver` steps the controller with the inbox's contents, writes
the journal, and only then hands the outputs to the `publisher` and the cluster. There is no recovery inside a
term: any failure ends it, and the next term starts from the journal.
"""
