"""How long a task waits for its replica change when the scaler's leader has just been killed or stopped."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from loadtest.installation import SERVICES, Layout
from loadtest.rig import Rig, rigged
from loadtest.spread import spread
from loadtest.stack.kafka import kafka
from loadtest.stack.kubernetes import control_plane
from loadtest.stack.process import Server
from loadtest.topics import seconds

TENANT = "app-a"
FAULTS: dict[str, Callable[[Server], None] | None] = {
    "no failure": None,
    "SIGTERM": Server.stop,
    "SIGKILL": Server.kill,
}


def layout_apart(service: str, cores: int) -> Layout:
    """That service has a process to itself."""
    others = [other for other in SERVICES if other != service]
    return Layout({TENANT: cores}, grace_s=1, processes=[[service], others])


class Pair:
    """The process that leads a service, and a second one like it."""

    def __init__(self, rig: Rig, service: str) -> None:
        self._service, self._watched = service, dict(rig.installation.processes)
        self.rig = replace(rig, installation=replace(rig.installation, processes=self._watched))
        """It does not mind when a leader that has been given up ends."""
        self.leader = self._watched[service]
        self.standby = replace(self.leader, log=self.leader.log.with_name("second.log"))

    def __enter__(self) -> "Pair":
        return self

    def __exit__(self, *_: object) -> None:
        self.leader.kill()
        self.standby.kill()

    async def stand_by(self, wake: Callable[[Server], None] = Server.start) -> None:
        """Wakes the standby, and returns once its group has dealt it nothing."""
        line, log = f"sublet.{self._service}: Standing by.", self.standby.log
        before = log.read_text().count(line) if log.exists() else 0
        wake(self.standby)
        await self.rig.until("the second stands by", lambda: log.read_text().count(line) > before)

    async def fail(self, fault: Callable[[Server], None]) -> None:
        """Does this to the leader. The two then change places."""
        self._watched |= {name: self.standby for name, it in self._watched.items() if it is self.leader}
        self.leader, self.standby = self.standby, self.leader
        await asyncio.to_thread(fault, self.standby)


async def time_one_change(pair: Pair, fault: Callable[[Server], None] | None) -> float:
    """The task comes once the leader has gone, or the leader might still be the one to answer it."""
    rig = pair.rig
    application, changes = rig.applications[TENANT], rig.recorder.events["replica-change"]
    before, workers, began = len(changes), len(application.running), time.time()
    if fault:
        await pair.fail(fault)
    application.submit(1)
    await rig.until("the replicas change", lambda: changes[before:])
    await rig.until_busy({TENANT: workers + 1})
    return seconds(changes[before]["time"]) - began


async def measure(pair: Pair, repeats: int) -> dict[str, list[float]]:
    took_s: dict[str, list[float]] = {name: [] for name in FAULTS}
    await pair.stand_by()
    await time_one_change(pair, None)
    for _ in range(repeats):
        for name, fault in FAULTS.items():
            took_s[name].append(await time_one_change(pair, fault))
            if fault:
                await pair.stand_by()
    return took_s


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(repeats: int) -> None:
    directory = Path(tempfile.mkdtemp(prefix="sublet-failover-"))
    click.echo(f"The logs are in {directory}.", err=True)
    with (
        tempfile.TemporaryDirectory(dir=directory) as servers,
        kafka(Path(servers, "kafka")) as broker,
        control_plane(Path(servers, "kubernetes")) as plane,
    ):

        async def play() -> dict[str, list[float]]:
            layout = layout_apart("scaler", cores=len(FAULTS) * repeats + 1)
            async with rigged(broker, plane, layout, directory) as rig:
                with Pair(rig, "scaler") as pair:
                    return await measure(pair, repeats)

        took_s = asyncio.run(play())
    click.echo("| | To the replica change |\n|---|---|")
    for name, each in took_s.items():
        click.echo(f"| {name} | {spread(each)} |")


if __name__ == "__main__":
    main()
