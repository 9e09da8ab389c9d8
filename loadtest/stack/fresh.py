"""A new Kafka and control plane for one run of a benchmark or a fault run."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click

from loadtest.stack.kubernetes.control_plane import ControlPlane, control_plane
from loadtest.stack.servers.kafka import Kafka, kafka


def log_directory(command: str) -> Path:
    """Create a directory that is kept after the run, and print its path."""
    directory = Path(tempfile.mkdtemp(prefix=f"sublet-{command}-"))
    click.echo(f"The logs are in {directory}.", err=True)
    return directory


@contextmanager
def fresh_stack(
    directory: Path,
    start_kafka: Callable[[Path], AbstractContextManager[Kafka]] = kafka,
    start_plane: Callable[[Path], AbstractContextManager[ControlPlane]] = control_plane,
) -> Iterator[tuple[Kafka, ControlPlane]]:
    """Start both servers. Their data is deleted when they stop."""
    with (
        tempfile.TemporaryDirectory(dir=directory) as servers,
        start_kafka(Path(servers, "kafka")) as broker,
        start_plane(Path(servers, "kubernetes")) as plane,
    ):
        yield broker, plane
