"""A Kubernetes cluster in memory, with no clock and no I/O. Contract tests compare it with a real one.

Each class extends the previous one: `lifecycle` (the kubelet), `workloads` (the Deployment and Job
controllers) and `cluster` (Sublet's calls). They keep their state in `objects`, and bind with `scheduler`.
"""

from sublet.adapters.cluster.simulated.cluster import SimulatedCluster

__all__ = ["SimulatedCluster"]
