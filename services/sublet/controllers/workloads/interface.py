"""What the controllers need to know about a kind of workload."""

from typing import Protocol

from sublet.api.policy import PoolSpec


class WorkloadKind(Protocol):
    one_task_per_pod: bool
    """Whether each pod is created for the one task that the ledger assigns to its seat.

    Otherwise a pod is a long-lived worker that takes one task after another.
    """
    admits_gated_pods: bool
    """Whether a seat is filled by admitting one of the pool's gated pods.

    Otherwise each seat gets a new pod, and the gated pods are probes that never run.
    """
    has_rollouts: bool
    """Whether a new template takes effect through a rollout. Otherwise it outdates existing pods at once."""

    def manages(self, spec: PoolSpec) -> bool:
        """Whether a Pool with this spec is of this kind."""
