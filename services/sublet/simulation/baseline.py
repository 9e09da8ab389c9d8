"""Runs the same workload with lending off, for comparison. A long one runs in a second process."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection

from sublet.adapters.files.workload import Workload
from sublet.api.policy import Policy
from sublet.simulation.cluster_setup import without_lending
from sublet.simulation.results.model import RunResult
from sublet.simulation.simulate import SimulationOptions, simulate

_WORTH_A_PROCESS_TASKS = 5000


@contextmanager
def baseline(
    policy: Policy, workload: Workload, options: SimulationOptions
) -> Iterator[Callable[[], RunResult]]:
    """Start the run, and yield a function that waits for its result."""
    run = partial(_result_of, without_lending(policy), workload, options)
    if len(workload.tasks) < _WORTH_A_PROCESS_TASKS:
        yield run
        return
    # Forking saves pickling every task, which is slow, but is safe only on Linux.
    context = get_context("fork") if sys.platform == "linux" else get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(receiver, sender, run), daemon=True)
    with sender:
        process.start()
    try:
        yield receiver.recv
    finally:
        process.kill()
        process.join()
        receiver.close()


def _result_of(policy: Policy, workload: Workload, options: SimulationOptions) -> RunResult:
    return simulate(policy, workload, options)[0]


def _send_result(receiver: Connection, sender: Connection, run: Callable[[], RunResult]) -> None:
    # Ctrl-C reaches both processes. The child ignores it, and the parent ends the child.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # With its copy of the receiving end open, the child would block for ever if the parent were killed.
    receiver.close()
    sender.send(run())
