"""A real Kubernetes control plane on loopback.

`control_plane` starts it, and `admin` and `helm` talk to it. `metrics_server` (through `aggregated_api`) and
`autoscaler` stand in for the add-ons that a cloud would run.
"""
