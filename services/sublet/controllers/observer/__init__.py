"""The observer is the controller that watches Kubernetes. It reports the cluster's state to the others.

`service` caches the objects of each `ClusterDelta`, and builds a `ClusterReport` with the help of three
packages. `policy` decides which policy is in force, `nodes` works out what each node has left for workers,
and `workers` describes the pools' pods.
"""
