"""A stand-in for the kubelet of every node. docs/testing.md lists what it can and cannot do.

`__main__` syncs nodes and pods, with the work queue in `reconciler`. `failed_starts` and `statuses` write
what a real kubelet would. `sandbox` and `container` really run a pod's command, if the pod asks for that.
"""
