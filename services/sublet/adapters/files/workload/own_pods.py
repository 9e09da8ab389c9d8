"""Completes the rows that go to a Pool with a selector, each of which stands for a Job of pods."""

from collections.abc import Mapping
from typing import Any

from sublet.api.envelope import validate
from sublet.api.events import Placement, TaskSubmitted
from sublet.api.policy import Policy, Pool
from sublet.api.units import quoted


def selector_pool_of(task: TaskSubmitted, policy: Policy) -> Pool | None:
    """A row goes to a queue if it may. Among Pools with a selector, `{}` takes the rows that name none."""
    named = [task.pool] if isinstance(task.pool, str) else task.pool
    pools = [pool for pool in policy.pools_of[task.tenant] if named is None or pool.name in named]
    if not pools or any(pool.spec.selector is None for pool in pools):
        return None
    pools = [pool for pool in pools if pool.spec.selector and pool.spec.selector.is_empty] or pools
    if len(pools) > 1:
        names = ", ".join(pool.name for pool in pools)
        raise ValueError(f"pool: a pod is in one Pool, and Tenant {task.tenant} has {names}. Name one.")
    return pools[0]


def as_pods(task: TaskSubmitted, row: Mapping[str, Any], pool: Pool) -> TaskSubmitted:
    """Give the task its pool, its whole requests and `own_pod`. Only a gang keeps a placement."""
    placement = task.placement or Placement()
    if placement != Placement(count=placement.count) or task.token not in (None, pool.spec.token):
        raise ValueError(
            f"Pool {pool.name} has a selector, so its rows take no token, and no placement but a count."
        )
    requests = pool.spec.worker.requests | task.requests
    if not any(requests.values()):
        raise ValueError(f"cpu is needed, since Pool {quoted(pool.name)} has no worker.requests to stand in.")
    terms = task.own_pod.model_dump() if task.own_pod else {}
    fields = {
        "task": task.task,
        "tenant": task.tenant,
        "pool": pool.name,
        "priority": task.priority,
        "requests": requests,
        "placement": {"count": row.get("count", placement.count)},
        "ownPod": terms | ({"preemptible": row["preemptible"]} if "preemptible" in row else {}),
    }
    pods = validate(TaskSubmitted, fields)
    return pods.model_copy(update={"placement": None}) if pods.placement == Placement() else pods
