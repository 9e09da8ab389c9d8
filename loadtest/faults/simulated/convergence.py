"""Checks that the grid converges once the faults have stopped. It shares no code with the controllers."""

from collections import Counter
from collections.abc import Callable

from loadtest.faults.simulated.world import ONE_CORE, World
from loadtest.stack.virtual_time import clock, until

_PATIENCE_S = 300
_JOBS_PATIENCE_S = 2400
"""Enough for all tasks and Jobs to run one after another."""
_RETRY_S = 600
"""Sublet's longest backoff for a pod that was too large or that failed, or for a node where one did."""


async def finish_jobs(world: World) -> str | None:
    """Let the tenants' own Jobs finish, and then resubmit the tasks. Return a description if some do not."""
    if not world.scenario.jobs:
        return None
    world.jobs.delete_hopeless(world.reserved)
    if not await until(lambda: world.jobs.is_done, _JOBS_PATIENCE_S):
        pods = {pod.name: pod.node or ("gated" if pod.gated else "pending") for pod in world.jobs.pods()}
        return f"It did not settle: every Job is to finish. Their pods are {pods}."
    await world.submit(speedup=5)
    return None


async def check_convergence(world: World, *, pods_were_wrong: bool) -> str | None:
    """Drive the world through each goal in turn. Return a description of the first that is not reached."""
    applications = world.applications

    def held() -> Counter[str | None]:
        """Count ready workers. Under steady load count all, since a last one may yield before it is ready."""
        staying = [pod for pod in world.workers() if pod.killed_at is None]
        return Counter(pod.deployment for pod in staying if pod.ready or applications.pace == "steady")

    def has_reservations() -> bool:
        workers, wanted = held(), {tenant: applications.wanted(tenant) for tenant in world.reserved}
        return workers.total() == min(world.scenario.capacity, sum(wanted.values())) and all(
            min(wanted[tenant], cpu) <= workers[tenant] <= wanted[tenant]
            for tenant, cpu in world.reserved.items()
        )

    def has_shares() -> bool:
        workers = held()
        borrowed = {tenant: workers[tenant] - cpu for tenant, cpu in world.reserved.items()}
        unsatisfied = [tenant for tenant in borrowed if workers[tenant] < applications.wanted(tenant)]
        return has_reservations() and all(
            max(borrowed.values()) <= borrowed[each] + 1 for each in unsatisfied
        )

    async def failure(goal: str, condition: Callable[[], bool]) -> str | None:
        if await until(condition, _PATIENCE_S + _RETRY_S * pods_were_wrong):
            return None
        wanted = {tenant: applications.wanted(tenant) for tenant in world.reserved}
        return (
            f"It did not settle: {goal}. Tenants want {wanted} and hold {dict(held())}, "
            f"with {world.reserved} of {world.scenario.capacity} reserved."
        )

    # The goals count one-core workers, so first let the larger pods finish, and then resubmit the tasks.
    if not _has_no_grown_pod(world):
        applications.shorten_tasks(clock())
        if trouble := await failure("every pod that grew is to go", lambda: _has_no_grown_pod(world)):
            return trouble
        await world.submit(speedup=5)
    applications.pace = "stalled"
    if trouble := await failure(
        "each tenant is to have its reservation, with no capacity unused", has_reservations
    ):
        return trouble
    if trouble := await failure(
        "each reservation is to be in force, and not overdue", lambda: _has_true_statuses(world)
    ):
        return trouble
    # Borrowers' shares even out only as tasks end, and a reading shows that only of a worker that then rests.
    applications.resting_tenant = world.scenario.polled
    applications.pace = "steady"
    applications.shorten_tasks(clock())
    if trouble := await failure("what is lent is to be split evenly", has_shares):
        return trouble
    applications.pace = "free"
    return await failure(
        "every task is to end, and every pod to go", lambda: not applications.open and not world.cluster.pods
    )


def _has_true_statuses(world: World) -> bool:
    return all(
        reservation.overdue_pool is None and reservation.in_force.get("cpu", 0) == world.reserved[tenant]
        for tenant, reservation in world.reservations.items()
        if tenant in world.reserved
    )


def _has_no_grown_pod(world: World) -> bool:
    return all(pod.requests == ONE_CORE for pod in world.cluster.pods.values())
