"""Sublet on real Kafka and Kubernetes, beside the real HPA and beside bare calls to the API server.

`reacting`, `climbing`, `reclaiming` and `resting` are commands. The contestants take turns on one stack.
"""
