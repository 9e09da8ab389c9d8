"""The actuator is the controller that writes to Kubernetes. It makes the cluster match the scaler's plan.

`service` runs a list of reconcilers. Those of `controllers.workloads` give each seat a pod, those of `pods`
drain and evict pods, and those of `nodes` keep taints and placeholders. `statuses` and `event_recorder`
report to the people who use kubectl.
"""
