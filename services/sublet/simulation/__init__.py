"""Runs the production controllers in virtual time, on a simulated cluster.

`engine` steps the controllers, on the cluster that `cluster_setup` builds and `node_autoscaler` resizes.
`simulate` plays a workload through the `actors` and measures the `results`, and `baseline` does the same with
lending off. `replay` feeds recorded events instead. `demo_story` and `estimate` serve those two commands.
"""
