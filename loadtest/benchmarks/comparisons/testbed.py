"""The Kafka and control plane on which a comparison runs."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.benchmarks.comparisons.audit_log import audit_options
from loadtest.benchmarks.comparisons.watch import Watch, watching
from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.stack.fresh import fresh_stack, log_directory
from loadtest.stack.kubernetes.control_plane import ControlPlane, control_plane
from loadtest.stack.rigs.installation import Layout, installed, nodes_and_namespace
from loadtest.stack.rigs.rig import Installer, Rig, running_rig
from loadtest.stack.servers.kafka import Kafka

HPA_CONTROLLER = "horizontal-pod-autoscaler-controller"

Table = Sequence[Sequence[str]]
"""The headings, and then the rows."""

_SETTLE_S = 1.5


@dataclass(frozen=True)
class Testbed:
    kafka: Kafka
    plane: ControlPlane
    directory: Path

    @asynccontextmanager
    async def with_sublet(
        self, layout: Layout, install: Installer = installed
    ) -> AsyncIterator[tuple[Rig, Watch]]:
        async with (
            running_rig(self.kafka, self.plane, layout, self.directory / "sublet", install) as rig,
            watching(self.plane.kubeconfig, rig.installation.name) as watch,
        ):
            yield rig, watch

    @asynccontextmanager
    async def without_sublet(self, layout: Layout) -> AsyncIterator[Watch]:
        """Provide the same nodes as for Sublet, and an empty namespace."""
        name = f"baseline-{secrets.token_hex(4)}"
        with nodes_and_namespace(self.plane, layout, name):
            async with watching(self.plane.kubeconfig, name) as watch:
                yield watch


async def settle() -> None:
    """Pause, because Kubernetes' controllers stay busy for a moment after the last awaited change."""
    await asyncio.sleep(_SETTLE_S)


def run(compare: Callable[[Testbed], Awaitable[Iterable[Table]]]) -> None:
    """Run a comparison on a new stack, and print its tables. The comparison starts the HPA controller."""

    async def report(testbed: Testbed) -> None:
        for headings, *rows in await compare(testbed):
            print_header(*headings)
            for row in rows:
                print_row(*row)
            print()

    directory = log_directory("comparison")

    def start_plane(files: Path) -> AbstractContextManager[ControlPlane]:
        return control_plane(files, audit_options(directory), [f"--controllers=*,-{HPA_CONTROLLER}"])

    with fresh_stack(directory, start_plane=start_plane) as (broker, plane):
        asyncio.run(report(Testbed(broker, plane, directory)))
