"""The part of the policy that the webhook and the failsafe need, which have no Kafka to read it from."""

from typing import Self

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER, TEMPLATE
from sublet.adapters.cluster.kubernetes.read.objects import controller_of, owning_deployment
from sublet.adapters.cluster.kubernetes.read.profiles import MIRROR_POD
from sublet.api.policy import Policy
from sublet.api.policy.base import Spec
from sublet.api.policy.selectors import PodSelector


class SelectingPool(Spec):
    name: str
    selector: PodSelector
    paused: bool = False
    """Whether the Pool or its Grid is paused. Its pods then stay gated in an outage too."""


class NamespaceSelection(Spec):
    """Which pods of one namespace are a tenant's own."""

    pools: tuple[SelectingPool, ...] = ()
    """In the order in which they get a pod."""
    deployments: tuple[str, ...] = ()
    """The Deployments that other Pools target."""

    @classmethod
    def of(cls, policy: Policy, namespace: str) -> Self:
        pools = [
            SelectingPool(
                name=pool.name,
                selector=pool.spec.selector,
                paused=pool.spec.paused or policy.grid_of[pool.spec.tenant].spec.paused,
            )
            for pool in policy.selector_pools_in.get(namespace, ())
            if pool.spec.selector
        ]
        targets = [pool.spec.target_ref for pool in policy.pools_in.get(namespace, ())]
        return cls(pools=tuple(pools), deployments=tuple(sorted(each.name for each in targets if each)))

    @property
    def has_every_pod(self) -> bool:
        return any(pool.selector.is_empty for pool in self.pools)

    def may_have(self, pod: Json) -> bool:
        """Whether a selector could have the pod: it is neither a node's, nor Sublet's, nor another pool's."""
        metadata = pod["metadata"]
        annotations, owner = metadata.get("annotations", {}), controller_of(metadata).get("kind")
        is_a_nodes = owner in ("DaemonSet", "Node") or MIRROR_POD in annotations
        is_sublets = owner == "Job" and TEMPLATE in annotations
        return not (is_a_nodes or is_sublets or owning_deployment(metadata) in self.deployments)

    def pool_of(self, pod: Json) -> SelectingPool | None:
        labels = pod["metadata"].get("labels", {})
        pools = self.pools if self.may_have(pod) else ()
        return next((pool for pool in pools if pool.selector.matches(labels)), None)


def is_part_of_sublet(pod: Json) -> bool:
    """Only meaningful in Sublet's own namespace, since any pod can claim these."""
    metadata = pod["metadata"]
    is_service = metadata.get("labels", {}).get("app.kubernetes.io/name") == "sublet"
    return is_service or PLACEHOLDER in metadata.get("annotations", {})
