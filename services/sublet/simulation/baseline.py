"""The same workload with lending off. A long one runs at the same time, in a second process."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from sublet.adapters.files.workload import Workload
from sublet.api.policy import Policy
from sublet.simulation.cluster_setup import without_lending
from sublet.simulation.results.model import RunResult
from sublet.simulation.simulate import SimulationOptions, simulate

_WORTH_A_PROCESS_TASKS = 5000


@contextmanager
def baseline(
    policy: Policy, workload: Workload, conditions: SimulationOptions
) -> Iterator[Callable[[], RunResult]]:
    """Yields a function that waits for the run."""
    policy = without_lending(policy)
    if len(workload.tasks) < _WORTH_A_PROCESS_TASKS:
        yield lambda: simulate(policy, workload, conditions)[0]
        return
    # A new interpreter must be sent every task, which is slow. But only on Linux is it safe to fork.
    context = (
        multiprocessing.get_context("fork")
        if sys.platform == "linux"
        else multiprocessing.get_context("spawn")
    )
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(
        target=_send_run, args=(ours, theirs, policy, workload, conditions), daemon=True
    )
    with theirs:
        process.start()
    try:
        yield ours.recv
    finally:
        process.kill()
        process.join()
        ours.close()


def _send_run(
    far_end: "Connection[None, RunResult]",
    pipe: "Connection[RunResult, None]",
    policy: Policy,
    workload: Workload,
    conditions: SimulationOptions,
) -> None:
    # Ctrl-C reaches both processes, and the first one ends this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Or, should the first process be killed, this one would wait for ever to be read.
    far_end.close()
    pipe.send(simulate(policy, workload, conditions)[0])
