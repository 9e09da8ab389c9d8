"""What a kind of workload provides to the controllers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import ClusterDelta, Deployment, Pod
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.framework.store import Store


@dataclass(frozen=True, eq=False)
class WorkloadKind:
    """The scaler and the ledger read the flags, the observer finds pods, and the actuator runs a driver."""

    target_kind: str
    """The kind of Kubernetes object that a pool's pods come from, as in `PoolSpec.target_kind`."""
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
    targets_in: Callable[[ClusterDelta], Mapping[str, Target | None]]
    """Returns the changed objects of `target_kind`, by `namespace/name`."""
    target_of: Callable[[Pod], str | None]
    """Returns the name of the object of `target_kind` that a pod comes from, if there is one."""
    driver: Callable[[Cache, Store, Callable[[], None]], "WorkloadDriver"]
    """Its last argument is a function to call when the driver's `conditions` have changed."""


class ConditionState(NamedTuple):
    """A condition of a status, before its transition time and generation are added."""

    kind: str
    holds: bool
    reason: str
    message: str


class WorkloadDriver:
    """The part of the actuator that gives each seat a pod, for all pools of one kind.

    Draining and evicting pods is the same for every kind, so the actuator does that itself.
    """

    def __init__(self, reconcilers: Sequence[Reconciler]) -> None:
        self.reconcilers = reconcilers

    def lacks_webhook(self, pool: str) -> bool:
        """Whether the pool relies on the webhook, which is unreachable."""
        return False

    def conditions(self, pool: str) -> list[ConditionState]:
        """Return the conditions that this kind adds to a Pool's status."""
        return []

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """Return the counts of workers that the failsafe has yet to write on Deployments."""
        return []
