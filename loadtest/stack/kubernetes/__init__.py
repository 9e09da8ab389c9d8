"""A Kubernetes control plane on loopback."""
