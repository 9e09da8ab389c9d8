"""Says of each tenant what is in force of its reservation, and whether it has waited longer than promised."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from sublet.api.envelope import Cause
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, OperatorWarning
from sublet.controllers.framework.messages.scaler import Overdue, ReservationStatus
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.pod_health.monitor import HealthMonitor
from sublet.controllers.scaler.reported import Reported
from sublet.controllers.scaler.status.waits import BINDING_S, Runs, Waits, missing


class Promises:
    def __init__(self, store: Store, cache: Cache, monitor: HealthMonitor) -> None:
        self._cache, self._monitor = cache, monitor
        self._runs = store.table("waits", Runs)
        self.waits = Waits(self._runs)
        self.statuses = Reported(store.table("reservations", ReservationStatus))

    def forget_the_deleted(self) -> None:
        policy = self._cache.policy
        for key in self._runs.keys() - policy.pool_keyed.keys():
            del self._runs[key]
        for name in self.statuses.rows.keys() - policy.tenant_named.keys():
            self.statuses.put(name, None)

    def count_waits(
        self,
        room: GridState,
        gangs: Mapping[PoolInfo, int],
        obstacles: Mapping[str, OperatorWarning | None],
        time: float,
    ) -> Iterator[float]:
        """Yields when each wait passes the promise."""
        for tenant in room.agenda.tenants:
            for pool, workers in missing(tenant, self._monitor, gangs).items():
                is_late = bool(pool.claims) and pool.claims[0].due < time
                self.waits.count(pool, workers, time, blocked=is_late or obstacles.get(pool.key) is not None)
                pool.unsettled = workers > 0 or self._monitor.is_troubled(pool)
                if (due := self._promised_by(pool, room)) is not None:
                    yield due

    def announce(
        self,
        room: GridState,
        in_force: Mapping[str, ReservationStatus],
        why: Callable[[PoolInfo], OperatorWarning],
        heard: float,
    ) -> Iterator[Emit]:
        for tenant in room.agenda.tenants:
            status, before = in_force[tenant.name], self.statuses.rows.get(tenant.name)
            if self._runs and (overdue := self._overdue(tenant, room, why, heard)):
                status = replace(status, overdue=overdue)
            if status is before:
                continue
            self.statuses.put(tenant.name, status)
            if before is None or _gist(before) != _gist(status):
                yield Emit(status.as_event(tenant.name), Cause(f"policy:{tenant.name}"))

    def _promised_by(self, pool: PoolInfo, room: GridState) -> float | None:
        since = self.waits.since(pool)
        return None if since is None else since + pool.tenant.grace_s + room.kill_after_s + BINDING_S

    def _overdue(
        self, tenant: TenantInfo, room: GridState, why: Callable[[PoolInfo], OperatorWarning], heard: float
    ) -> Overdue | None:
        late = {
            p: due for p in tenant.pools if (due := self._promised_by(p, room)) is not None and due <= heard
        }
        if not late:
            return None
        pool = min(late, key=late.__getitem__)
        return Overdue(pool.key, late[pool], *why(pool))


def _gist(status: ReservationStatus) -> object:
    overdue = status.overdue and (status.overdue.pool, status.overdue.reason)
    return status.reserved, status.in_force, status.reason, overdue
