"""Runs a trial for each number of spare nodes. Long trials run in parallel processes."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

from sublet.adapters.files.arrivals import Arrival, ArrivalHistory
from sublet.simulation.estimate.model import Estimate, EstimateOptions
from sublet.simulation.estimate.trial import run_trial

_WORTH_PROCESSES_ARRIVALS = 3000


def unschedulable_arrivals(
    arrivals: Sequence[Arrival], node: Mapping[str, float]
) -> Iterator[tuple[int, str]]:
    """Yield (line number, cause) for each arrival that could never run on `node`."""
    for arrival in arrivals:
        if not any(arrival.requests.values()):
            yield arrival.line, "This pod has no size. Give one, such as --pod cpu=500m,memory=2Gi."
        for name, amount in arrival.requests.items():
            if amount > node.get(name, 0):
                has = _format_amount(name, node[name]) if name in node else f"no {name}"
                wants = _format_amount(name, amount)
                yield arrival.line, f"A pod that requests {wants} fits no node: --node has {has}."


def _format_amount(resource: str, amount: float) -> str:
    return f"memory={amount / 2**30:g}Gi" if resource == "memory" else f"{resource}={amount:g}"


def run_trials(history: ArrivalHistory, options: EstimateOptions, most_spare_nodes: int) -> Estimate:
    arrivals = history.arrivals
    settings = [*((spare_nodes, 0) for spare_nodes in range(most_spare_nodes + 1)), (0, 1)]
    trial = partial(run_trial, arrivals, options)
    if len(arrivals) < _WORTH_PROCESSES_ARRIVALS:
        trials = list(starmap(trial, settings))
    else:
        processes = min(len(settings), os.cpu_count() or 1)
        # Ctrl-C reaches every process. The children ignore it, and the parent ends them.
        context = multiprocessing.get_context("spawn")
        ignore_interrupt = (signal.SIGINT, signal.SIG_IGN)
        with context.Pool(processes, signal.signal, ignore_interrupt) as pool:
            trials = pool.starmap(trial, settings, chunksize=1)
    return Estimate(options, len(arrivals), arrivals[-1].time, trials[:-1], trials[-1], history.caveats)
