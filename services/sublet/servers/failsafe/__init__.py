"""Keeps pools at their size while the actuator makes no decisions. It needs Kubernetes, but not Kafka.

`service` renews a heartbeat Lease and detects an outage. During one, `replacements` lifts the gates of pods
that replace lost workers, and `statuses` reports the outage on Sublet's custom resources.
`namespaces` tells the webhook which of a tenant's own pods to gate, and lets go those that nobody admits.
"""
