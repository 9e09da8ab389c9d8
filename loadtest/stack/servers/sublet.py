"""Sublet's own long-running commands, as child processes. Each starts when its `Server` is entered."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from loadtest.stack.process import LOOPBACK, Server, listens

SUBLET = (sys.executable, "-m", "sublet.cli")


def sublet_server(
    *arguments: str | Path,
    log: Path,
    ready: Callable[[], object] = lambda: True,
    environment: Mapping[str, str] = {},
) -> Server:
    """`sublet` with these arguments, such as `run scaler` or `bridge`. It is named after its log file."""
    return Server(
        f"Sublet's {log.stem}", [*SUBLET, *arguments], log=log, ready=ready, environment=environment
    )


def gateway(port: int, *flags: str, directory: Path) -> Server:
    listen, log = f"--listen={LOOPBACK}:{port}", directory / "gateway.log"
    return sublet_server("run", "gateway", listen, *flags, log=log, ready=lambda: listens(port))
