"""The load of a crash run: a small grid whose cores change hands all the time, and a grid for the probes."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from loadtest.faults.crashes.jobs import BATCH
from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.rigs.application import Application
from loadtest.stack.rigs.installation import LABEL, Layout
from loadtest.stack.rigs.topics import Json

BORROWER, PROBE = "app-a", "probe"

_TICK_S = 0.1
_LONG_TASK_S, _SHORT_TASK_S, _PAUSE_S = 30, 1, 2
"""These are means. Most of the borrower's tasks outlast a grace."""


@dataclass(frozen=True)
class CrashLayout(Layout):
    probes: int = 0
    """The probe grid's cores. On the main grid, that spare capacity would hide a worker too many."""

    @property
    def external_tenants(self) -> Sequence[str]:
        return [*self.queued, PROBE]

    @property
    def queued(self) -> Mapping[str, int]:
        """The reservations of those tenants of the main grid that have a queue."""
        return {tenant: cores for tenant, cores in self.reserved.items() if tenant != BATCH}

    def nodes(self, installation: str) -> Iterator[Mapping[str, str]]:
        yield from super().nodes(installation)
        yield from self._probe_grid.nodes(f"{installation}.{PROBE}")

    def grids(self, installation: str) -> Iterator[Json]:
        yield from super().grids(installation)
        yield document("Grid", PROBE, nodeSelector={LABEL: f"{installation}.{PROBE}"})

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        for grid, reserved in (("main", self.reserved), (PROBE, self._probe_grid.reserved)):
            for tenant, cores in reserved.items():
                yield document("Tenant", tenant, grid=grid, reserved={"cpu": cores})
                # The auditor checks capacity only for worker sizes that the policy states.
                pool = {"targetRef": {"name": tenant}, "worker": {"requests": {"cpu": 1}}, "idleAfter": 1}
                if tenant == BATCH:
                    pool = {"selector": {"matchLabels": {"app": BATCH}}}
                yield document("Pool", tenant, namespace, tenant=tenant, **pool)

    def workloads(self, namespace: str) -> Iterator[Json]:
        yield from Layout.workloads(replace(self, reserved=self.queued), namespace)
        yield manifests.deployment(namespace, PROBE, gated=False)

    @property
    def _probe_grid(self) -> Layout:
        return Layout({PROBE: self.probes}, self.grace_s)


def crash_layout(
    probes: int, processes: Sequence[Sequence[str]] = Layout.processes, *, jobs: bool = False
) -> CrashLayout:
    """Pods take a second to terminate, so that a replacement that starts too early is noticed."""
    reserved = {BORROWER: 2, "app-b": 3, "app-c": 3} | ({BATCH: 2} if jobs else {})
    layout = CrashLayout(reserved, grace_s=2, kill_after_s=1, probes=probes)
    return replace(layout, pod_options={"ignores_sigterm": True}, processes=processes, monitored=True)


async def generate_load(applications: Mapping[str, Application], layout: CrashLayout, seed: int) -> None:
    """Run until cancelled. One tenant always wants the whole grid, and the others reclaim in bursts."""
    random = Random(seed)

    def is_time(mean_s: float) -> bool:
        return random.random() < _TICK_S / mean_s

    while True:
        for tenant, cores in layout.queued.items():
            application = applications[tenant]
            task_s = _LONG_TASK_S if tenant == BORROWER else _SHORT_TASK_S
            application.finish([worker for worker in application.running if is_time(task_s)])
            still_open = len(application.waiting) + len(application.running)
            if tenant == BORROWER:
                application.submit(layout.capacity + 2 - still_open)
            elif not still_open and is_time(_PAUSE_S):
                application.submit(random.randint(1, cores))
        await asyncio.sleep(_TICK_S)
