"""Runs seeded worlds of departments and flavors, names each seed that fails, and counts what they did."""

import logging
import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from loadtest.sharing.trial import SharingError, SharingResult, try_world, world_of
from loadtest.stack.seeds import own_pods_option, seeds_option
from sublet.api.policy import Grid, Policy, Pool, Tenant
from sublet.runtime.process import collect_garbage_seldom

_MOST_CPU_S = 20
"""A hundred times what a world takes, so that an endless loop which writes no events fails its seed."""


def _try(seed: int, log: list[str] | None = None, *, own_pods: bool) -> SharingResult:
    def give_up(*_: object) -> None:
        where = "".join(traceback.format_stack(limit=6)[:-1])
        raise SharingError("loop", f"It has not ended after {_MOST_CPU_S} s of CPU time, and is in:\n{where}")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
    try:
        return try_world(seed, log=log, own_pods=own_pods)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _objects(policy: Policy) -> list[str]:
    objects: list[Grid | Tenant | Pool] = [*policy.grids, *policy.tenants, *policy.pools]
    return [
        f"{each.kind} {each.name} {each.spec.model_dump_json(by_alias=True, exclude_defaults=True)}"
        for each in objects
    ]


def _shown(seed: int, *, own_pods: bool) -> SharingResult:
    world = world_of(seed, own_pods=own_pods)
    log = [f"Nodes {group.min} x {group.name} {group.allocatable}" for group in world.nodes.node_groups]
    log += (before := _objects(world.policy))
    for edit in world.edits:
        log += [f"From {edit.at_s} s: {line}" for line in _objects(edit.policy) if line not in before]
        before = _objects(edit.policy)
    result = _try(seed, log, own_pods=own_pods)
    click.echo("\n".join(log))
    return result


def _results(seeds: range, jobs: int, verbose: bool, own_pods: bool) -> Iterator[SharingResult]:
    if verbose or jobs == 1:
        yield from map(partial(_shown if verbose else _try, own_pods=own_pods), seeds)
    else:
        with ProcessPoolExecutor(jobs) as processes:
            yield from processes.map(partial(_try, own_pods=own_pods), seeds, chunksize=5)


@click.command(help=__doc__)
@seeds_option
@own_pods_option
@click.option("--jobs", type=click.IntRange(1), help="How many processes to run.  [default: one a core]")
@click.option("--verbose", is_flag=True, help="Print each seed's nodes, policy, edits and events.")
def main(seeds: range, own_pods: bool, jobs: int | None, verbose: bool) -> None:
    exercised = Counter[str]()
    failed = Counter[str]()
    began_s = sum(os.times()[:4])
    for result in _results(seeds, jobs or os.cpu_count() or 1, verbose, own_pods):
        exercised.update(result.exercised)
        if result.kind:
            failed[result.kind] += 1
            click.echo(result)
    cost_s = (sum(os.times()[:4]) - began_s) / len(seeds)
    click.echo("\n| Exercised | Times |\n|---|---|")
    for what, times in sorted(exercised.items()):
        click.echo(f"| {what} | {times} |")
    kinds = "".join(f" {kind}: {count}." for kind, count in failed.most_common())
    click.echo(
        f"\n{failed.total()} of {len(seeds)} seeds failed.{kinds} Each took {cost_s:.2f} s of CPU time."
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    logging.disable()
    collect_garbage_seldom()
    main()
