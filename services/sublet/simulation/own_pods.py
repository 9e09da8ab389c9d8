"""Makes the pod that a submission to a Pool with a selector describes."""

from collections.abc import Iterable

from sublet.api.events import PodTerms, TaskSubmitted
from sublet.api.policy import Pool
from sublet.api.policy.selectors import PodSelector
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.cluster.objects import GANG
from sublet.controllers.framework.constraints import TOKEN, Constraints, Toleration
from sublet.controllers.framework.resources import thousandths


def simulated_selector(pool: Pool) -> PodSelector:
    """A submission names its pool and has no labels, so this stands in for the Pool's own selector."""
    return PodSelector.model_construct(match_labels={"sublet.dev/simulated-pool": pool.key})


def constraints_in(pool: Pool, taints: Iterable[str]) -> Constraints:
    """There is no real pod template, so a pool that chooses its nodes is taken to tolerate every taint."""
    tolerations = tuple(Toleration(key) for key in dict.fromkeys(taints) if key != TOKEN)
    return Constraints(tolerations=tolerations if pool.spec.node_selector or pool.spec.flavors else ())


def pod_for(task: TaskSubmitted, pool: Pool, taints: Iterable[str]) -> Pod:
    """The pod is gated, has the labels that the Pool's selector asks for, and has no UID yet."""
    assert pool.spec.selector is not None
    terms = task.own_pod or PodTerms()
    profile = PodProfile(
        workload=f"Job/{pool.name}",
        priority=task.priority,
        labels=pool.spec.selector.match_labels | ({GANG: terms.gang} if terms.gang else {}),
        constraints=constraints_in(pool, taints),
        preemptible=terms.preemptible,
        gang_size=terms.gang_size,
    )
    requests = thousandths(task.requests | {"pods": 1})
    return Pod(pool.metadata.namespace, task.task, "", requests, gated=True, profile=profile)
