"""The reserver finds the nodes that match a gang's `select`, and grants holds once their nodes are empty.

`service` is the controller. `metrics` stores the readings of nodes, `matcher` evaluates one `select` over the
nodes and those readings, and `holds` follows each hold from its allocation to its release.
"""
