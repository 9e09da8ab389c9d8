"""The three-application story on real Kafka and Kubernetes, with each service in a process of its own."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from loadtest.stack.fresh import fresh_stack, log_directory
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.rig import Rig, running_rig
from loadtest.stack.rigs.topics import Json, seconds

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def layout(cores: int, grace_s: float) -> Layout:
    return Layout({"app-a": cores * 5 // 10, "app-b": cores * 2 // 10, "app-c": cores * 3 // 10}, grace_s)


class Story:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.scenes: list[tuple[str, tuple[int, ...], float]] = []
        """What happened, the workers that each tenant then had, and how many seconds it took."""
        self.claims: list[Json] = []
        """The `task-submitted` events with which B reclaims its cores."""
        self._a, self._b, self._c = rig.applications.values()
        self._cores = rig.layout.capacity
        self._lent = {"app-a": self._cores * 6 // 10, "app-b": 0, "app-c": self._cores * 4 // 10}

    async def play(self) -> None:
        await self._fill()
        await self._lend()
        await self._take_back()
        await self._run_again()

    async def _fill(self) -> None:
        reserved = self.rig.layout.reserved
        with self._scene("All three submit, and are busy on their reserved cores."):
            for tenant, application in self.rig.applications.items():
                application.submit(reserved[tenant])
            await self.rig.until_busy(reserved)

    async def _lend(self) -> None:
        self._a.submit(self._cores // 2)
        self._c.submit(self._cores // 2)
        # Sublet must see both backlogs first. If it saw one alone, that tenant would keep all the free cores.
        await self.rig.until_all_is_read()
        with self._scene("B runs dry, and its cores go to the backlogs of A and C."):
            self._b.finish(self._b.running)
            await self.rig.until_busy(self._lent)

    async def _take_back(self) -> None:
        rig, recorder, wanted = self.rig, self.rig.recorder, self._cores * 15 // 100
        # Sublet must see every start first, or a worker that has just taken a task would look idle.
        await rig.until_all_is_read()
        with self._scene(f"B submits {wanted} tasks, and {wanted} borrowed workers get notice."):
            self.claims = self._b.submit(wanted, traceparent=TRACEPARENT)
            await rig.until(
                "all have notice", lambda: sum(len(a.noticed) for a in (self._a, self._c)) >= wanted
            )

        early = wanted // 3
        with self._scene(f"{early} of them finish, and B runs on their cores."):
            noticed = [(worker, each) for each in (self._a, self._c) for worker in sorted(each.noticed)]
            for worker, application in noticed[::3][:early]:
                application.finish([worker])
            await rig.until_busy({"app-b": early})

        await rig.until("one is evicted", lambda: recorder.events["eviction"])
        deadline = min(seconds(notice["data"]["deadline"]) for notice in recorder.notices("served"))
        with self._scene(f"From the deadline, the other {wanted - early} are evicted.", deadline):
            await rig.until("all are evicted", lambda: len(recorder.events["eviction"]) >= wanted - early)
        with self._scene("From the deadline, B runs all its tasks.", deadline):
            await rig.until_busy({"app-b": wanted})

    async def _run_again(self) -> None:
        with self._scene("B is done, and every evicted task runs again."):
            self._b.finish(self._b.running)
            await self.rig.until_busy(self._lent)

    @contextmanager
    def _scene(self, what: str, since: float | None = None) -> Iterator[None]:
        since = since or time.time()
        yield
        bound = self.rig.recorder.bound()
        self.scenes.append((what, tuple(bound[name] for name in self.rig.applications), time.time() - since))

    def summary(self) -> str:
        recorder = self.rig.recorder
        lines = ["   took" + "".join(f"{tenant:>7}" for tenant in self.rig.applications)]
        for what, held, took_s in self.scenes:
            lines.append(f"{took_s:5.1f} s{''.join(f'{workers:7}' for workers in held)}   {what}")
        interrupted = [*self._a.interrupted, *self._c.interrupted]
        again = sum(task.attempt > 1 for task in interrupted)
        return "\n".join(
            [
                *lines,
                f"At most {recorder.most_bound} workers were bound. {len(recorder.ended())} pods ended, "
                f"{len(recorder.ended() - recorder.chosen())} of them unchosen. "
                f"{again} of {len(interrupted)} interrupted tasks ran again.",
            ]
        )


@click.command(help=__doc__)
@click.option("--cores", type=click.IntRange(20), default=1000, show_default=True, help="A multiple of 20.")
@click.option("--grace", type=click.FloatRange(1), default=30, show_default=True, help="In seconds.")
def main(cores: int, grace: float) -> None:
    if cores % 20:
        raise click.BadParameter(f"{cores} is not a multiple of 20.", param_hint="--cores")
    directory = log_directory("story")
    with fresh_stack(directory) as (broker, plane):

        async def play() -> None:
            async with running_rig(broker, plane, layout(cores, grace), directory) as rig:
                await (story := Story(rig)).play()
                click.echo(story.summary())

        asyncio.run(play())


if __name__ == "__main__":
    main()
