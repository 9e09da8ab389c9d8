"""The balancer moves pods off nodes whose measured load is too high, as a descheduler does.

A node is hot above one of its grid's high thresholds, and cool at or below all the low ones. `service` is the
controller, which keeps `readings`, `pods` and `moves` up to date. Each of a grid's `rounds` takes a
`snapshot`, cancels obsolete moves, and makes a `plan`: `candidates` says which pods may move, `destinations`
finds each a cool node, and `reprieve` spares those that are too small to help.
"""
