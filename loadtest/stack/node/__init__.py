"""A real Kubernetes node for tests: kubelet, containerd and kube-proxy, in Linux namespaces of their own.

`isolation` and `cgroups` create the sandbox, `machine` controls it from outside, and `debian` fills it.
`images` builds the container images, and `network` and `cluster` start the node.
"""
