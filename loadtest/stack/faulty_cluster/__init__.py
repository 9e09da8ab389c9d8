"""The simulated cluster, with the parts of Kubernetes that tests need and Sublet's own simulations do not.

Each class extends the previous one: `dependencies` (volumes, host ports and affinity, through `scheduler` and
`filters`), `admission` (refused pods and quotas) and `cluster` (failing pods and disruption budgets).
`embedded` adds the metrics API and TokenReview to the cluster that runs in real time.
"""

from loadtest.stack.faulty_cluster.cluster import FIRST_BACKOFF_S, OVER_STORAGE_LIMIT, FaultyCluster

__all__ = ["FIRST_BACKOFF_S", "OVER_STORAGE_LIMIT", "FaultyCluster"]
