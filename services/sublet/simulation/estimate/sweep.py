"""Plays the arrivals with each number of spare nodes. Long trials run side by side, in processes."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

from sublet.adapters.files.arrivals import Arrival, History
from sublet.simulation.estimate.model import Estimate, EstimateOptions
from sublet.simulation.estimate.trial import run_trial

_WORTH_PROCESSES_ARRIVALS = 3000


def unschedulable_arrivals(
    arrivals: Sequence[Arrival], node: Mapping[str, float]
) -> Iterator[tuple[int, str]]:
    """(line, cause) for each arrival that cannot be played."""
    for arrival in arrivals:
        if not any(arrival.requests.values()):
            yield arrival.line, "This pod has no size. Give one, such as --pod cpu=500m,memory=2Gi."
        for name, amount in arrival.requests.items():
            if amount > node.get(name, 0):
                has = _spelt(name, node[name]) if name in node else f"no {name}"
                yield (
                    arrival.line,
                    f"A pod that requests {_spelt(name, amount)} fits no node: --node has {has}.",
                )


def _spelt(resource: str, amount: float) -> str:
    return f"memory={amount / 2**30:g}Gi" if resource == "memory" else f"{resource}={amount:g}"


def run_trials(history: History, terms: EstimateOptions, most_spare_nodes: int) -> Estimate:
    arrivals = history.arrivals
    ways = [*((spare_nodes, 0) for spare_nodes in range(most_spare_nodes + 1)), (0, 1)]
    trial = partial(run_trial, arrivals, terms)
    if len(arrivals) < _WORTH_PROCESSES_ARRIVALS:
        trials = list(starmap(trial, ways))
    else:
        processes = min(len(ways), os.cpu_count() or 1)
        # Ctrl-C reaches every process, and this one ends the others.
        context, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
        with context.Pool(processes, signal.signal, deaf) as pool:
            trials = pool.starmap(trial, ways, chunksize=1)
    return Estimate(terms, len(arrivals), arrivals[-1].time, trials[:-1], trials[-1], history.caveats)
