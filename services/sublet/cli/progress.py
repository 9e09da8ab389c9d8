"""Shows the progress of a long simulation on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sublet.api.envelope import Envelope
from sublet.api.events import TaskFinished

_QUIET_FOR_S = 2


@contextmanager
def progress(tasks: int) -> Iterator[Callable[[Envelope], None]]:
    """Yield a listener for the events. A terminal shows one line that changes, and a log gets a few lines."""
    if not sys.stderr.isatty():
        yield _listener(tasks, 5, lambda line: print(line, file=sys.stderr, flush=True))
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, highlight=False)
    # Rich must start no thread, because the baseline forks, and must leave `--events -` on standard output.
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield _listener(tasks, 0.2, lambda line: live.update(line, refresh=True))


def _listener(tasks: int, every_s: float, show: Callable[[str], None]) -> Callable[[Envelope], None]:
    done = 0
    next_at = time.monotonic() + _QUIET_FOR_S

    def on_event(envelope: Envelope) -> None:
        nonlocal done, next_at
        if isinstance(envelope.event, TaskFinished) and envelope.event.outcome != "evicted":
            done += 1
            if (now := time.monotonic()) >= next_at:
                next_at = now + every_s
                show(f"Simulating: {min(done, tasks):,} of {tasks:,} tasks")

    return on_event
