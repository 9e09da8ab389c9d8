"""A real Kubernetes node for tests: kubelet, containerd and kube-proxy, in namespaces of their own."""
