"""`sublet run --embedded`: all of Sublet on one machine, with no Kafka and no Kubernetes.

`run` starts the services on the memory bus and a simulated cluster, under the policy that `policy` checks.
`kubelet` runs a local process for each pod, `owner` keeps other users out, and `narration` logs progress.
"""
