"""The cluster port on a real Kubernetes API server."""

from sublet.adapters.cluster.kubernetes.cluster import KubernetesCluster

__all__ = ["KubernetesCluster"]
