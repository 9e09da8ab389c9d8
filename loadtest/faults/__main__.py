"""Runs seeded faults in virtual time, names each seed that fails, and counts the faults of each kind."""

import logging
import sys
import time
from collections import Counter

import click

from loadtest.faults.simulated.trial import KINDS, Trial, try_seed
from loadtest.stack.seeds import own_pods_option, seeds_option
from loadtest.stack.virtual_time import START
from sublet.runtime.process import collect_garbage_seldom


def _timeline(trial: Trial) -> list[str]:
    events = [
        f"{at - START:7.2f} s  {each.event.name} {each.event.model_dump_json(exclude_none=True)}"
        for at, each in trial.history
    ]
    return sorted([*trial.log, *events], key=lambda line: float(line.split()[0]))


@click.command(help=__doc__)
@seeds_option
@own_pods_option
@click.option("--verbose", is_flag=True, help="Print every fault and event.")
def main(seeds: range, own_pods: bool, verbose: bool) -> None:
    fault_counts, failed, late_starts, began = Counter[str](), 0, 0, time.process_time()
    for trial in (try_seed(seed, own_pods=own_pods) for seed in seeds):
        fault_counts += trial.fault_counts
        late_starts += trial.late_starts
        if verbose:
            click.echo("\n".join(_timeline(trial)))
        if trial.failures:
            failed += 1
            click.echo(trial)
    cost_s = (time.process_time() - began) / len(seeds)
    click.echo("\n| Fault | Times |\n|---|---|")
    for kind in KINDS:
        click.echo(f"| {kind} | {fault_counts[kind]} |")
    click.echo(f"\nTasks that started just as their worker was removed as idle: {late_starts}.")
    click.echo(f"{failed} of {len(seeds)} seeds failed. Each took {cost_s:.2f} s of CPU time.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    logging.disable()
    collect_garbage_seldom()
    main()
