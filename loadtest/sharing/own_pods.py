"""Turns some of a world's pools into Pools with a selector, and their tasks into Jobs."""

from dataclasses import replace
from random import Random

from loadtest.sharing.worlds import STEADY_FROM_S, SharedWorld
from sublet.adapters.files.workload import WorkloadTask
from sublet.api.events import Placement, PodTerms
from sublet.api.policy import Policy, Pool
from sublet.simulation.own_pods import simulated_selector


def with_own_pods(world: SharedWorld) -> SharedWorld:
    """This draws from a stream of its own, so the rest of the world stays as the seed has it."""
    random = Random(f"own pods {world.seed}")
    pools = world.policy.pools
    chosen = {pool.name: pool for pool in random.sample(pools, random.randint(1, len(pools)))}
    tasks = [
        _as_job(task, pool, random) if (pool := chosen.get(str(task.event.pool))) else task
        for task in world.workload.tasks
    ]

    def converted(policy: Policy) -> Policy:
        objects = {kind: getattr(policy, kind) for kind in Policy.model_fields}
        objects["pools"] = [_with_selector(pool) if pool.name in chosen else pool for pool in policy.pools]
        return Policy.model_validate(objects, by_name=True)

    return replace(
        world,
        policy=converted(world.policy),
        edits=[edit._replace(policy=converted(edit.policy)) for edit in world.edits],
        workload=replace(world.workload, tasks=tasks),
    )


def _with_selector(pool: Pool) -> Pool:
    worker = pool.spec.worker.model_copy(update={"concurrency": 1})
    fields = {"target_ref": None, "selector": simulated_selector(pool), "min_replicas": 0, "worker": worker}
    return pool.model_copy(update={"spec": pool.spec.model_copy(update=fields)})


def _as_job(task: WorkloadTask, pool: Pool, random: Random) -> WorkloadTask:
    """The pods of the steady phase are alike, and no gangs, so that the auditor can judge all their waits."""
    requests, is_steady = dict(pool.spec.worker.requests), task.submit >= STEADY_FROM_S
    if not is_steady and "cpu" in requests:
        requests["cpu"] *= random.choice((0.5, 1, 1, 2))
    count = task.event.placement.count if task.event.placement else 1
    fields = {
        "requests": requests,
        "placement": Placement(count=count) if count > 1 else None,
        "own_pod": PodTerms(preemptible=random.random() < 0.85),
    }
    return replace(task, event=task.event.model_copy(update=fields))
