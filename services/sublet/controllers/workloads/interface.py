"""What a kind of workload provides to the controllers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from sublet.api.policy import PoolSpec
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import ClusterDelta, Deployment, Pod
from sublet.controllers.framework.controller import WebhookState
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.framework.reconciler import Reconciler
from sublet.controllers.framework.store import Store


class WorkloadKind(Protocol):
    """The scaler and the ledger read the flags, the observer finds pods, and the actuator runs a driver."""

    target_kind: str
    """The kind of Kubernetes object that a pool's pods come from, as in `Pool.target_kind`."""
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

    def targets_in(self, delta: ClusterDelta) -> Mapping[str, Target | None]:
        """Return the changed objects of `target_kind`, by `namespace/name`."""

    def target_of(self, pod: Pod) -> str | None:
        """Return the name of the object of `target_kind` that the pod comes from, if there is one."""

    def driver(
        self, cache: Cache, store: Store, refresh_statuses: Callable[[], None]
    ) -> "WorkloadDriver": ...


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

    def on_webhook(self, webhook: WebhookState) -> None:
        """Learn whether the API server reaches Sublet's webhook."""

    def lacks_webhook(self, pool: str) -> bool:
        """Whether the pool relies on the webhook, which is unreachable."""
        return False

    def conditions(self, pool: str) -> list[ConditionState]:
        """Return the conditions that this kind adds to a Pool's status."""
        return []

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """Return the counts of workers that the failsafe has yet to write on Deployments."""
        return []
