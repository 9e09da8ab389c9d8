"""Runs a command's coroutine with logging and tracing, until it ends or SIGINT or SIGTERM cancels it."""

from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from sublet.cli.shared.errors import CommandError, InputError
from sublet.cli.shared.options import env_option

Result = TypeVar("Result")

_LOG_FORMAT = "sublet.log_format"

log_options = env_option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    expose_value=False,
    callback=lambda context, _, chosen: context.meta.update({_LOG_FORMAT: chosen}),
    help="The format of the log. json writes one object a line, with trace ids.",
)


def until_stopped(
    work: Coroutine[Any, Any, Result], log_format: str = "%(asctime)s %(levelname)s %(name)s: %(message)s"
) -> Result | None:
    """Return the result of `work`, or None if a signal has stopped it."""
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
    handler = logging.StreamHandler()
    as_json = click.get_current_context().meta.get(_LOG_FORMAT) == "json"
    handler.setFormatter(JsonLines() if as_json else TextLines(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # aiokafka logs every retry during an outage, which Sublet itself reports once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

    async def stoppable() -> Result | None:
        task = asyncio.ensure_future(work)
        for each in (signal.SIGINT, signal.SIGTERM):
            # A second cancellation would cut short the cleanup that the first began.
            asyncio.get_running_loop().add_signal_handler(each, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    try:
        with tracing():
            return asyncio.run(stoppable())
    except* VariableError as errors:
        work.close()
        failure: CommandError = InputError(first_of(errors))
    except* (BusError, ClusterError, FormatError) as errors:
        failure = CommandError(first_of(errors))
    raise failure
