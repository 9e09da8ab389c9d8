"""Explains why the gangs of a tenant's own pods wait."""

from sublet.controllers.framework.messages.gangs import Gang, GangDelay
from sublet.controllers.framework.messages.scaler import PodWait
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.gangs.pending import PendingGang
from sublet.controllers.scaler.gangs.scheduler import GangScheduler
from sublet.controllers.scaler.sizes import fits
from sublet.controllers.scaler.status.pod_sets import PodWaitExplainer

_QUEUED = PodWait("BehindOthers", "Its gang waits behind earlier gangs of its tenant.")
_MESSAGES = {
    "Paused": "Its Pool or its grid is paused.",
    "MaxReplicas": "The maxReplicas of its Pool leaves too few pods for its gang.",
    "BehindOthers": _QUEUED.message,
    "BehindPods": "Earlier pods of its Pool get the room before its gang.",
    "NotPreemptible": "A pod of its gang is not preemptible, and the reservation has no room for the gang.",
}


class GangWaits:
    """Looks only at the gangs that have changed, or that a plan has tried. The others are queued behind."""

    def __init__(self) -> None:
        self._tried: dict[str, dict[str, str]] = {}
        """By grid and batch, the gangs that the last plan tried."""

    def changes(
        self, explainer: PodWaitExplainer, grid: GridCache, gangs: GangScheduler
    ) -> dict[str, PodWait | None]:
        own, waits = gangs.own, dict[str, PodWait | None]()
        waits.update(
            (gang, _QUEUED)
            for key, gang in self._tried.get(grid.policy.name, {}).items()
            if key in own.waiting
        )
        waits.update((gang, _QUEUED if isinstance(wait, Gang) else wait) for gang, wait in own.waits.items())
        own.waits.clear()
        tried = self._tried[grid.policy.name] = {}
        for key, delay in gangs.delays.items():
            if (batch := gangs.pending_as(key)) and batch.spec.members:
                tried[key] = gang = batch.spec.members[0].gang
                waits[gang] = _why_never(batch, delay, explainer, grid) or _why(batch, delay, explainer)
        return waits


def _why(batch: PendingGang, delay: GangDelay, explainer: PodWaitExplainer) -> PodWait:
    if batch.stand_in.claims:
        return PodWait("Reclaiming", explainer.what_is_reclaimed(batch.pool))
    return PodWait(delay.reason, _MESSAGES.get(delay.reason, f"Its gang waits. {delay.message}"))


def _why_never(
    batch: PendingGang, delay: GangDelay, explainer: PodWaitExplainer, grid: GridCache
) -> PodWait | None:
    if batch.admitted and not batch.unschedulable:
        return None
    for part in batch.parts:
        if hopeless := explainer.why_never(part.pool):
            return PodWait(hopeless[0], f"A pod of its gang cannot run. {hopeless[1]}", is_hopeless=True)
    quota, whole, most = batch.pool.tenant.quota, batch.whole, batch.pool.spec.max_replicas
    pods = f"The {batch.all_workers} pods of its gang"
    if delay.reason == "NoNode" or not fits(whole, grid.state.capacity.size):
        return PodWait("TooLarge", f"{pods} need more than Grid {grid.policy.name} can give them.", True)
    if most is not None and batch.all_workers > most:
        return PodWait("MaxReplicas", f"{pods} are more than the maxReplicas of its Pool.", True)
    if level := next((each for each in quota.path if each.passes_limit(whole, whole)), None):
        return PodWait("BorrowLimit", f"{pods} pass the borrowLimit of {level.name}.", True)
    if delay.reason == "NotPreemptible" and not quota.room_by_name(whole, grid.state.nothing):
        return PodWait(delay.reason, _MESSAGES[delay.reason], True)
    return None
