"""`sublet simulate` on a million tasks, beside a tenth of them.

The workload is made up from a seed. Six tenants reserve the 1,000 cores of a grid, and submit a million
one-core tasks a day at random moments, which keeps it 80% busy. A tenant's tasks take from 30 s to 10 minutes
on average. In every 72 minutes each tenant has a rush of 12, at 3.6 times its reservation, and is silent for
24: it borrows, gives back, shrinks to nothing and reclaims. Times are whole seconds, as in a batch system's
log. Fewer tasks are the same load for a shorter time.

The command also runs the workload with lending off, in a second process. The CPU time is of both, and the
memory is that of the larger.
"""

import math
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import orjson

from loadtest.benchmarks.measuring import print_header, print_row, spread, timed
from loadtest.stack.documents import document
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.sublet import SUBLET


class TenantProfile(NamedTuple):
    reserved_cores: int
    mean_duration_s: float


TENANTS = {
    "a": TenantProfile(300, 600),
    "b": TenantProfile(300, 30),
    "c": TenantProfile(100, 300),
    "d": TenantProfile(100, 60),
    "e": TenantProfile(100, 120),
    "f": TenantProfile(100, 90),
}
CYCLE_S = 72 * 60
LOADS = (3.6, 0.6, 0.3, 0.3, 0, 0)
"""A tenant's demand in each sixth of the cycle, over its reservation. Each tenant lags by a sixth."""


class Cost(NamedTuple):
    took_s: float
    cpu_s: float
    peak_mb: float
    evictions: int


def policy() -> Iterator[Json]:
    cores = sum(profile.reserved_cores for profile in TENANTS.values())
    yield document("Grid", "grid", capacity={"cpu": cores}, grace="30s")
    for name, profile in TENANTS.items():
        yield document("Tenant", name, reserved={"cpu": profile.reserved_cores})
        yield document("Pool", name, tenant=name, targetRef={"name": name}, worker={"requests": {"cpu": 1}})


def rows(seed: int) -> Iterator[str]:
    """Yield CSV rows without end. Arrivals are a Poisson process, and durations are log-normal."""
    random, submit = Random(seed), 0.0
    for number in count():
        sixth = int(submit / CYCLE_S * len(LOADS))
        rates = [
            LOADS[(sixth - behind) % len(LOADS)] * profile.reserved_cores / profile.mean_duration_s
            for behind, profile in enumerate(TENANTS.values())
        ]
        submit += random.expovariate(sum(rates))
        [tenant] = random.choices(list(TENANTS), rates)
        duration_s = TENANTS[tenant].mean_duration_s * random.lognormvariate(-0.5, 1)
        yield f"{number},{tenant},{int(submit)},{math.ceil(duration_s)}\n"


def write(directory: Path, tasks: int, seed: int) -> tuple[Path, Path]:
    policy_file, workload_file = directory / "policy.yaml", directory / f"{tasks}.csv"
    policy_file.write_bytes(b"\n---\n".join(map(orjson.dumps, policy())))
    with workload_file.open("w") as file:
        file.write("id,tenant,submit,duration\n")
        file.writelines(islice(rows(seed), tasks))
    return policy_file, workload_file


def cost_of(files: tuple[Path, Path], tasks: int) -> Cost:
    printed, took_s, cpu_s, peak_mb = timed([*SUBLET, "simulate", "--json", *files])
    total = orjson.loads(printed)["lending"]["total"]
    if (finished := total["tasks"] - total["unfinished"]) != tasks:
        raise click.ClickException(f"Of {tasks:,} tasks, {finished:,} finished.")
    return Cost(took_s, cpu_s, peak_mb, total["evictions"])


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(10), default=1_000_000, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(tasks: int, repeats: int, seed: int) -> None:
    print_header("Tasks", "Evictions", "Took", "CPU", "CPU for each task", "Peak memory")
    for size in (tasks // 10, tasks):
        with TemporaryDirectory() as scratch:
            files = write(Path(scratch), size, seed)
            took_s, cpu_s, peak_mb, evictions = zip(
                *(cost_of(files, size) for _ in range(repeats)), strict=True
            )
        print_row(
            f"{size:,}",
            f"{evictions[0]:,}",
            spread(took_s, "{:.0f} s"),
            spread(cpu_s, "{:.0f} s"),
            spread((each / size * 1e6 for each in cpu_s), "{:,.0f} µs"),
            spread(peak_mb, "{:,.0f} MB"),
        )


if __name__ == "__main__":
    main()
