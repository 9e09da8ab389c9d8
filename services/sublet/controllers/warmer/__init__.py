"""The warmer keeps spare nodes running, with low-priority placeholder pods that a node autoscaler reacts to.

`service` is the controller. `spare_nodes` plans the placeholders of one Headroom, at the size that `sizing`
measures. `rejections` adds placeholders for pods that a kubelet rejected with `OutOfpods`, and `pod_limits`
warns of nodes where that is about to happen.
"""
