"""Real servers on loopback, which need neither containers nor root. Each server's start is written here once.

servers     Kafka, the queues that sources read, Jaeger, Celery, Sublet's commands and small HTTP stand-ins.
kubernetes  A real control plane, with Helm and stand-ins for metrics-server and a node autoscaler.
kubelet     A stand-in for every node's kubelet.
node        One real node, which does need root.
rigs        Whole installations of Sublet on those servers, with applications and a recorder.

`process` runs a server as a child process, `waiting` waits for a condition, and `install` fetches programs.
`manifests` and `documents` build Kubernetes objects and policy objects. `virtual_time` and `faulty_cluster`
serve the tests and fault runs that need no server.
"""

from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
