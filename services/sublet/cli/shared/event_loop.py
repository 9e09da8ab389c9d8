"""How a command that runs on an event loop logs, traces, stops on a signal, and fails."""

from collections.abc import Coroutine
from typing import Any

import click

from sublet.cli.shared.options import Command, CommandError, env_option

_LOG_FORMAT = "sublet.log_format"


def log_options(command: Command) -> Command:
    """For a command that calls `until_stopped`."""
    return env_option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        expose_value=False,
        callback=lambda context, _, chosen: context.meta.update({_LOG_FORMAT: chosen}),
        help="json writes one object a line, with trace ids.",
    )(command)


def until_stopped(
    work: Coroutine[Any, Any, None], log_format: str = "%(asctime)s %(levelname)s %(name)s: %(message)s"
) -> None:
    import asyncio
    import logging
    import signal

    from sublet.controllers.framework.bus import BusError
    from sublet.controllers.framework.cluster import ClusterError
    from sublet.runtime.framing import FormatError
    from sublet.runtime.leadership import first_of
    from sublet.runtime.process import collect_garbage_seldom
    from sublet.runtime.telemetry.logs import JsonLines, TextLines
    from sublet.runtime.telemetry.otlp import VariableError
    from sublet.runtime.telemetry.tracing import tracing

    collect_garbage_seldom()
    handler, as_json = logging.StreamHandler(), click.get_current_context().meta.get(_LOG_FORMAT) == "json"
    handler.setFormatter(JsonLines() if as_json else TextLines(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # It logs every retry during an outage, which Sublet reports once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

    async def stoppable() -> None:
        task = asyncio.ensure_future(work)
        for each in (signal.SIGINT, signal.SIGTERM):
            # A second cancellation would cut short the tidying up that the first began.
            asyncio.get_running_loop().add_signal_handler(each, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    failure = None
    try:
        with tracing():
            asyncio.run(stoppable())
    except* VariableError as errors:
        work.close()
        failure = CommandError(first_of(errors), 2)
    except* (BusError, ClusterError, FormatError) as errors:
        failure = CommandError(first_of(errors))
    if failure:
        raise failure
