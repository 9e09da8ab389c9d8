"""Keeps pools at their size while the actuator makes no decisions. It needs Kubernetes, and no Kafka."""
