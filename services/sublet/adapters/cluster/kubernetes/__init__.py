"""The `Cluster` port on a real Kubernetes API server. `cluster` puts these parts together.

`http` sends requests. `read` parses Kubernetes' JSON into the port's objects, and `watch` turns list and
watch requests into `ClusterDelta`s. `write` carries out the port's calls, and `deployments` holds the writes
to a Deployment that take several steps. `names` lists Sublet's labels and annotations.
"""

from sublet.adapters.cluster.kubernetes.cluster import KubernetesCluster

__all__ = ["KubernetesCluster"]
