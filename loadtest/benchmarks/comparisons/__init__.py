"""Compares Sublet, on real Kafka and Kubernetes, with the real HPA and with bare calls to the API server.

`reaction`, `scale_up`, `reclaim`, `jobs` and `idle` are the commands. The contenders (Sublet, `hpa` and
`bare_calls`) take turns on one `testbed`, and the same `watch` times them all.
"""
