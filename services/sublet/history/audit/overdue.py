"""A tenant that waits longer than promised for its reserved room is told why, whatever the cause."""

from collections.abc import Iterator

from sublet.api.units import format_time
from sublet.history.audit.crews import Crew
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.picture import Picture, served
from sublet.history.audit.terms import excess

POD_START_S = 60
"""What the promise allows for a pod to be bound, beyond the grace and `killAfter`."""
ELASTIC_S = 900
"""What it allows besides in an elastic grid, which first waits for a node."""
_ROUNDING_S = 0.002


class Overdue:
    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._since: dict[Crew, float] = {}

    def on_ready(self, tenant: str) -> None:
        """The wait for its next worker may have begun later than that for this one."""
        for crew in self._since.keys() & self._picture.crews_of(tenant):
            self._since[crew] = self._picture.time

    def until(self, time: float) -> Iterator[Charge]:
        """Nothing has changed between the picture's time and this."""
        picture, terms = self._picture, self._picture.terms
        crews = (picture.crews[pool.key] for pool in terms.policy.pools)
        untold = [crew for crew in crews if self._is_untold(crew)]
        # A pool that begins to wait may take over the reserved room that its tenant's others waited for.
        changed = {crew.pool.spec.tenant for crew in self._since.keys() ^ set(untold)}
        self._since = {
            crew: picture.time if crew.pool.spec.tenant in changed else self._since[crew] for crew in untold
        }
        for crew, since in self._since.items():
            tenant = crew.pool.spec.tenant
            grid = terms.policy.grid_of[tenant].spec
            promised_s = terms.grace_s(tenant, tenant) + grid.kill_after + POD_START_S
            allowed_s = promised_s + ELASTIC_S * grid.elastic + picture.patience_s(tenant) + _ROUNDING_S
            if min(time, terms.until) > since + allowed_s:
                yield Charge(
                    Rule.OVERDUE,
                    f"Pool {crew.pool.name} has lacked a reserved worker since {format_time(since)}, "
                    "which is longer than promised, and no reservation event says why.",
                )
        if time >= terms.until:
            self._since.clear()

    def _is_untold(self, crew: Crew) -> bool:
        """Whether it lacks a worker for which its reservation has room, and its tenant is not overdue."""
        picture, spec = self._picture, crew.pool.spec
        workers = len(crew.staying) - len(crew.unserved)
        if len(crew.open) <= workers * spec.worker.concurrency or crew.by_depth or spec.paused:
            return False
        if spec.max_replicas is not None and workers >= spec.max_replicas:
            return False
        said = picture.reservations.said.get(spec.tenant)
        if not picture.is_whole or (said.overdue_pool is not None if said else not self._would_show()):
            return False
        if picture.tasks.placed[spec.tenant] or not all(c.is_sized for c in picture.crews_of(spec.tenant)):
            return False
        size, in_force = picture.size(crew), picture.reservations.in_force(spec.tenant)
        is_covered = any(size[name] for name in in_force)
        return is_covered and not excess(picture.used([spec.tenant], served) + size, in_force)

    def _would_show(self) -> bool:
        """Only a simulation that describes its pods is sure to have every reservation event."""
        picture = self._picture
        return not picture.leeway.skew_s and any(crew.requests for crew in picture.crews.values())
