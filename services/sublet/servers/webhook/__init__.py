"""The mutating admission webhook. It reads Kubernetes, writes nothing to it, and needs no Kafka."""
