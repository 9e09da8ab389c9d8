"""Injects rounds of faults under load, and times the recovery from each.

A probe is one more task of a tenant whose tasks never end, so each probe needs a new worker. Sublet has
recovered once the probe runs, and every shard of every service has a leader whose input is current.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from loadtest.faults.crashes import checks
from loadtest.faults.crashes.injector import CrashInjector
from loadtest.faults.crashes.jobs import BATCH, BatchTenant
from loadtest.faults.crashes.schedule import Fault
from loadtest.faults.crashes.supervisor import with_standbys
from loadtest.faults.crashes.traffic import BORROWER, PROBE, CrashLayout, crash_layout, generate_load
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.rig import Rig, running_rig
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.waiting import StalledError

_ROUND_PATIENCE_S = 180


class Recovery(NamedTuple):
    fault: Fault
    concurrent: Sequence[Fault]
    """The other faults of the same round."""
    from_start_s: float
    from_end_s: float
    """Each time has its own probe. A fault ends when its target is thawed or restarted."""


@dataclass
class Outcome:
    recoveries: list[Recovery] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def try_faults(
    kafka: Kafka,
    plane: ControlPlane,
    directory: Path,
    rounds: Sequence[Sequence[Fault]],
    *,
    seed: int,
    processes: Sequence[Sequence[str]] = Layout.processes,
    report: Callable[[Recovery], None] = lambda _: None,
) -> Outcome:
    # Leave one spare core, so that a probe that is counted twice gets an extra worker and is noticed.
    layout = crash_layout(2 * sum(map(len, rounds)) + 1, processes, jobs=True)
    async with (
        running_rig(kafka, plane, layout, directory) as rig,
        with_standbys(rig.installation) as supervisor,
    ):
        injector = CrashInjector(kafka, plane, supervisor, rig.topics)
        batch = BatchTenant(plane, rig.installation.name, rig.recorder)
        trial = _Trial(replace(rig, supervised=True), layout, batch, injector, report)
        try:
            await trial.run(rounds, seed)
        except* StalledError as stalls:
            trial.outcome.breaches += map(str, stalls.exceptions)
        await trial.check(directory)
    return trial.outcome


@dataclass
class _Trial:
    rig: Rig
    layout: CrashLayout
    batch: BatchTenant
    injector: CrashInjector
    report: Callable[[Recovery], None]
    outcome: Outcome = field(default_factory=Outcome)

    async def run(self, rounds: Sequence[Sequence[Fault]], seed: int) -> None:
        rig = self.rig
        async with asyncio.TaskGroup() as tasks:
            load = tasks.create_task(generate_load(rig.applications, self.layout, seed))
            jobs = tasks.create_task(self.batch.generate_load(seed))
            for faults in rounds:
                await self._run_round(faults)
            await rig.until("a worker has been evicted", lambda: rig.recorder.events["eviction"])
            load.cancel()
            jobs.cancel()
        await self._settle()

    async def _run_round(self, faults: Sequence[Fault]) -> None:
        supervisor, borrower = self.injector.supervisor, self.rig.applications[BORROWER]
        try:
            async with asyncio.timeout(_ROUND_PATIENCE_S):
                await supervisor.until(supervisor.is_healthy)
                # The faults then fall around a deadline, where most can go wrong.
                await self.rig.until(
                    "a busy worker has notice", lambda: borrower.noticed & borrower.running.keys()
                )
                async with asyncio.TaskGroup() as tasks:
                    for fault in faults:
                        tasks.create_task(self._inject(fault, faults, tasks))
        except TimeoutError:
            names = ", ".join(map(str, faults))
            raise StalledError(
                f"No recovery in {_ROUND_PATIENCE_S} s from {names}. {self.rig.describe()}"
            ) from None

    async def _inject(self, fault: Fault, faults: Sequence[Fault], tasks: asyncio.TaskGroup) -> None:
        await asyncio.sleep(fault.after_s)
        async with self.injector.injected(fault):
            first = tasks.create_task(self._probe())
            await asyncio.sleep(fault.lasts_s)
            if fault.outlasts_recovery:
                await first
        from_end_s = await self._probe()
        recovery = Recovery(fault, [other for other in faults if other != fault], await first, from_end_s)
        self.outcome.recoveries.append(recovery)
        self.report(recovery)

    async def _probe(self) -> float:
        probes, supervisor, began = self.rig.applications[PROBE], self.injector.supervisor, time.monotonic()
        probes.submit(1)
        task = probes.waiting[-1] if probes.waiting else None
        if task is None:
            raise StalledError("A probe found a worker waiting, so an earlier one was counted twice.")
        await self.rig.until("a probe runs", lambda: task.attempt, _ROUND_PATIENCE_S)
        await supervisor.until(supervisor.leads_all)
        return time.monotonic() - began

    async def _settle(self) -> None:
        """Finish all tasks. A task that Sublet lost never gets a worker, and one counted twice keeps one."""
        rig, probes = self.rig, self.rig.applications[PROBE]
        loaded = [rig.applications[tenant] for tenant in self.layout.queued]

        def finish_all() -> bool:
            for application in loaded:
                application.finish(application.running)
            return not any(application.running or application.waiting for application in loaded)

        await rig.until("every task has run", finish_all)
        await rig.until("every Job has completed", lambda: self.batch.is_done)
        await rig.until_busy(dict.fromkeys(self.layout.queued, 0) | {PROBE: len(probes.running)})
        if probes.interrupted or probes.waiting:
            raise StalledError("A probe has lost its worker.")

    async def check(self, directory: Path) -> None:
        rig, outcome, supervisor = self.rig, self.outcome, self.injector.supervisor
        recorder, applications = rig.recorder, rig.applications
        passed, text = await checks.audit(rig.topics, directory)
        (outcome.notes if passed else outcome.breaches).append(text)
        outcome.breaches += checks.breaches(rig.layout, recorder, applications)
        outcome.breaches += await asyncio.to_thread(list, self.batch.breaches())
        outcome.breaches += [
            f"{process.log} has a traceback."
            for process in supervisor.processes
            if "Traceback" in process.log.read_text()
        ]
        raced = checks.removed_while_busy(recorder, applications).values()
        outcome.notes += [
            f"{sum(len(each.succeeded) for each in applications.values())} tasks succeeded, and "
            f"{len(checks.evictions(recorder))} workers were evicted. "
            f"At most {checks.most_bound(rig.layout, recorder)} of {rig.layout.capacity} were bound.",
            f"{self.batch.completions} pods of Jobs succeeded, and "
            f"{sum(each['data']['tenant'] == BATCH for each in checks.evictions(recorder))} were evicted.",
            f"Workers that were removed as idle just as they had taken a task: {len(raced)}. "
            f"Kafka had had such a task-started for at most {max([0, *raced]):.1f} s.",
            *(f"Ended by itself, and was started again: {text}" for text in supervisor.exits),
        ]
