"""What all services in one process cost while nothing happens.

The baseline is the tuned HPA with as many Deployments. The cluster has a metrics API.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from loadtest.benchmarks.comparisons.audit_log import AuditedAccount
from loadtest.benchmarks.comparisons.hpa import TUNED, hpas
from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run, settle
from loadtest.benchmarks.measuring import spread
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.kubernetes.metrics_server import metrics_api
from loadtest.stack.process import LOOPBACK, Server, free_port
from loadtest.stack.rigs.installation import SERVICES, Installation, Layout, installed
from loadtest.stack.servers.kafka import Kafka

TENANTS = ("app-a", "app-b", "app-c")
WORKERS = 10
"""The workers of each tenant."""
_WARM_UP_S = 5
_HPA_WINDOW_DIVISOR = 6
"""The HPA calls so often that a window this many times shorter is enough."""


class Cost(NamedTuple):
    cores: float
    resident_bytes: int
    calls_a_minute: dict[str, float]


async def cost(program: Server, account: AuditedAccount, window_s: float) -> Cost:
    before, began, used_s = account.calls(), time.monotonic(), program.cpu_s
    await asyncio.sleep(window_s)
    used_s, took_s = program.cpu_s - used_s, time.monotonic() - began
    calls = {kind: count * 60 / took_s for kind, count in (account.calls() - before).items()}
    return Cost(used_s / took_s, program.resident_bytes, calls)


async def of_sublet(testbed: Testbed, layout: Layout, window_s: float, repeats: int) -> list[Cost]:
    account = AuditedAccount(testbed.plane, testbed.directory, "sublet")

    @contextmanager
    def install(kafka: Kafka, plane: ControlPlane, layout: Layout, directory: Path) -> Iterator[Installation]:
        with installed(kafka, replace(plane, kubeconfig=account.kubeconfig), layout, directory) as made:
            made.processes["gateway"].environment = {"SUBLET_LISTEN": f"{LOOPBACK}:{free_port()}"}
            yield made

    with metrics_api(testbed.plane, lambda pod: 0.5):
        async with testbed.with_sublet(layout, install) as (rig, watch):
            for name in TENANTS:
                await watch.until_running(name, WORKERS)
            await asyncio.sleep(_WARM_UP_S)
            return [
                await cost(rig.installation.processes["scaler"], account, window_s) for _ in range(repeats)
            ]


async def of_hpa(testbed: Testbed, layout: Layout, window_s: float, repeats: int) -> list[Cost]:
    account = AuditedAccount(testbed.plane, testbed.directory, "hpa")
    async with hpas(testbed, layout, TUNED, TENANTS, account.kubeconfig) as each:
        for name in TENANTS:
            each.queues[name] = WORKERS
            await each.watch.until_running(name, WORKERS)
        await settle()
        return [await cost(each.controller, account, window_s) for _ in range(repeats)]


async def compare(testbed: Testbed, window_s: float, repeats: int) -> list[Table]:
    layout = Layout(
        dict.fromkeys(TENANTS, WORKERS),
        grace_s=1,
        processes=[(*SERVICES, "gateway")],
        recorded=["dead-letter"],
        pool_options={name: {"minReplicas": WORKERS} for name in TENANTS},
    )
    costs = {
        "Sublet": await of_sublet(testbed, layout, window_s, repeats),
        TUNED.title: await of_hpa(testbed, layout, window_s / _HPA_WINDOW_DIVISOR, repeats),
    }
    totals = [(f"At rest, with {len(TENANTS)} Deployments", "Of a core", "Memory", "API calls a minute")]
    kinds = [("Caller", "Call", "A minute")]
    for title, windows in costs.items():
        totals.append(
            (
                title,
                spread((100 * each.cores for each in windows), "{:.1f}%"),
                spread((each.resident_bytes / 1e6 for each in windows), "{:.0f} MB"),
                spread((sum(each.calls_a_minute.values()) for each in windows), "{:,.0f}"),
            )
        )
        for kind in sorted({kind for each in windows for kind in each.calls_a_minute}):
            rates = (each.calls_a_minute.get(kind, 0) for each in windows)
            kinds.append((title, f"`{kind}`", spread(rates, "{:,.0f}")))
    return [totals, kinds]


@click.command(help=__doc__)
@click.option(
    "--window", type=click.FloatRange(1), default=30, show_default=True, help="Seconds of each repeat."
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(window: float, repeats: int) -> None:
    run(partial(compare, window_s=window, repeats=repeats))


if __name__ == "__main__":
    main()
