"""The namespaces in which Sublet changes nothing. The chart's admission policy holds it to the same."""

SYSTEM_NAMESPACES = frozenset({"kube-system", "kube-public", "kube-node-lease"})
