"""Pools whose workers are the replicas of a Deployment. `kind` is the entry point.

`ownership` installs the scheduling gate, and hands a Deployment back. `replicas` scales the Deployment and
admits gated pods, by the rules in `gate`. `conflicts` detects another autoscaler, and `worker_counts` keeps
the numbers that the failsafe needs.
"""
