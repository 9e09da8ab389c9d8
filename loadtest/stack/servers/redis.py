"""A Redis on loopback that keeps nothing on disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from loadtest.stack.install import conda_prefix
from loadtest.stack.process import LOOPBACK, Server, free_port, listens

PACKAGES = ("redis-server>=7",)


@contextmanager
def redis(directory: Path, settings: Sequence[str] = ()) -> Iterator[str]:
    """Start Redis with these further arguments, and yield its URL."""
    port = free_port()
    program = conda_prefix("redis", PACKAGES) / "bin" / "redis-server"
    command = [str(program), "--bind", LOOPBACK, "--port", str(port), "--dir", str(directory), "--save", ""]
    with Server("Redis", [*command, *settings], log=directory / "redis.log", ready=lambda: listens(port)):
        yield f"redis://{LOOPBACK}:{port}"
