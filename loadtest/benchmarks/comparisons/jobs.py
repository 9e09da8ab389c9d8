"""From the creation of one-core Jobs until their pods are bound, bare and in a Pool with a selector.

The gate is in the Jobs' template, so no webhook is called. The bare Jobs run first, with no Sublet. To take
room back, the owner creates a third as many Jobs while the borrower's fill the grid, and has no grace.
"""

import asyncio
import statistics
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count

import click

from loadtest.benchmarks.comparisons.audit_log import AuditedAccount
from loadtest.benchmarks.comparisons.stopwatch import Stopwatch, Timing
from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run, settle
from loadtest.benchmarks.comparisons.watch import Watch, watching
from loadtest.benchmarks.measuring import spread
from loadtest.stack import manifests
from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import installed
from loadtest.stack.rigs.rig import all_lead
from loadtest.stack.rigs.selector_pools import SelectorLayout
from loadtest.stack.waiting import until
from sublet.adapters.cluster.kubernetes.write.limiter import CONCURRENT_CALLS

BORROWER, OWNER = "borrower", "owner"
ONE, BURST, RECLAIM = "one", "burst", "reclaim"
_BETWEEN_SAMPLES_S = 0.2


class Jobs:
    """Creates Jobs in one namespace, and keeps their timings by case."""

    def __init__(self, testbed: Testbed, watch: Watch, sublet: Server | None = None) -> None:
        self.timings: defaultdict[str, list[Timing]] = defaultdict(list)
        self._testbed, self._watch, self._sublet = testbed, watch, sublet
        self._path = f"/apis/batch/v1/namespaces/{watch.namespace}/jobs"
        self._slots = asyncio.Semaphore(CONCURRENT_CALLS)
        self._numbers = count()

    async def one_by_one(self, samples: int) -> None:
        """The first Job is a warm-up."""
        for case in ("warm-up", *[ONE] * samples):
            await self.time(case, OWNER, 1)
            await asyncio.sleep(_BETWEEN_SAMPLES_S)
        await self.delete_all()

    async def time(self, case: str, tenant: str, jobs: int) -> None:
        bound = self._watch.pods[tenant].bound
        wanted = len(bound) + jobs
        stopwatch = Stopwatch(self._testbed, [self._sublet] if self._sublet else [])
        async with asyncio.TaskGroup() as tasks:
            for _ in range(jobs):
                tasks.create_task(self._create(tenant))
            ended = await self._watch.until(f"{wanted} of {tenant} are bound", lambda: len(bound) == wanted)
        self.timings[case].append(stopwatch.timing(ended))
        running = self._watch.pods[tenant].running
        await self._watch.until(f"{wanted} pods of {tenant} run", lambda: len(running) == wanted)

    async def delete_all(self) -> None:
        request, pods = self._watch.connection.request, self._watch.pods.values()
        await request("DELETE", self._path, {"propagationPolicy": "Background"})
        await self._watch.until("all pods are gone", lambda: not any(each.all for each in pods))
        await settle()

    async def _create(self, tenant: str) -> None:
        job = manifests.job(self._watch.namespace, tenant, gated=self._sublet is not None)
        job["metadata"]["name"] += f"-{next(self._numbers)}"
        async with self._slots:
            await self._watch.connection.request("POST", self._path, job)


@asynccontextmanager
async def _with_sublet(
    testbed: Testbed, layout: SelectorLayout, account: AuditedAccount
) -> AsyncIterator[Jobs]:
    """A rig's recorder would watch the pods a second time, which the bare Jobs do not pay for."""
    plane = replace(testbed.plane, kubeconfig=account.kubeconfig)
    with installed(testbed.kafka, plane, layout, testbed.directory / "sublet") as installation:
        (process := installation.processes["scaler"]).start()
        await until(lambda: all_lead(installation.processes))
        async with watching(testbed.plane.kubeconfig, installation.name) as watch:
            yield Jobs(testbed, watch, process)


async def compare(testbed: Testbed, jobs: int, samples: int, repeats: int) -> list[Table]:
    claimed = jobs // 3
    layout = SelectorLayout({BORROWER: jobs - claimed, OWNER: claimed}, grace_s=0)
    account = AuditedAccount(testbed.plane, testbed.directory, "sublet")
    calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
    async with testbed.without_sublet(layout) as watch:
        await (bare := Jobs(testbed, watch)).one_by_one(samples)
        for _ in range(repeats):
            await bare.time(BURST, BORROWER, jobs)
            await bare.delete_all()
    async with _with_sublet(testbed, layout, account) as gated:
        await gated.one_by_one(samples)
        for _ in range(repeats):
            for case, tenant, number in ((BURST, BORROWER, jobs), (RECLAIM, OWNER, claimed)):
                before = account.calls()
                await gated.time(case, tenant, number)
                await settle()
                calls[case] += account.calls() - before
            await gated.delete_all()
    titles = {ONE: "One Job", BURST: f"{jobs} Jobs at once", RECLAIM: f"{claimed} Jobs that take room back"}
    times = [("Until bound", "Bare", "Sublet", "Multiple", "The API server's CPU", "Sublet's CPU")]
    for case, title in titles.items():
        times.append(_row(title, bare.timings[ONE if case == ONE else BURST], gated.timings[case]))
    counts = [("Sublet's API calls, in one repeat", titles[BURST], titles[RECLAIM])]
    for kind in sorted(calls[BURST] + calls[RECLAIM]):
        counts.append((kind, f"{calls[BURST][kind] / repeats:g}", f"{calls[RECLAIM][kind] / repeats:g}"))
    return [times, counts]


def _row(title: str, bare: list[Timing], gated: list[Timing]) -> tuple[str, str, str, str, str, str]:
    bare_s, bare_server_s, _ = map(statistics.median, zip(*bare, strict=True))
    took_s, server_s, sublet_s = map(statistics.median, zip(*gated, strict=True))
    scale, unit = (1000, "{:.0f} ms") if bare_s < 1 else (1, "{:.1f} s")
    without, with_sublet = (spread((scale * each.took_s for each in some), unit) for some in (bare, gated))
    server = f"{server_s:.2f} s, and {bare_server_s:.2f} s bare"
    return title, without, with_sublet, f"{took_s / bare_s:.2f}", server, f"{sublet_s:.2f} s"


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(3), default=300, show_default=True)
@click.option("--samples", type=click.IntRange(1), default=20, show_default=True, help="Of one Job.")
@click.option("--repeats", type=click.IntRange(1), default=2, show_default=True, help="Of the other cases.")
def main(jobs: int, samples: int, repeats: int) -> None:
    if samples >= jobs:
        raise click.BadParameter(
            f"{samples} and a warm-up do not fit on {jobs} cores.", param_hint="--samples"
        )
    run(partial(compare, jobs=jobs, samples=samples, repeats=repeats))


if __name__ == "__main__":
    main()
