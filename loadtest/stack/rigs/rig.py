"""A running installation, with an application for each tenant and a recorder."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import Server
from loadtest.stack.rigs.application import Application
from loadtest.stack.rigs.installation import Installation, Layout, installed
from loadtest.stack.rigs.recorder import Recorder
from loadtest.stack.rigs.topics import Topics
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.waiting import PATIENCE_S, until

Found = TypeVar("Found")
Installer = Callable[[Kafka, ControlPlane, Layout, Path], AbstractContextManager[Installation]]


@dataclass(frozen=True)
class Rig:
    layout: Layout
    installation: Installation
    topics: Topics
    applications: Mapping[str, Application]
    """By tenant."""
    recorder: Recorder
    supervised: bool = False
    """Whether a supervisor restarts the processes, so that an exit is no failure."""

    async def until(self, what: str, condition: Callable[[], Found], patience_s: float = PATIENCE_S) -> Found:
        """Return the condition's first true value. Allow an extra grace, and fail if a service exits."""

        def holds() -> Found:
            if not (found := condition()) and not self.supervised:
                for process in self.installation.processes.values():
                    if not process.running:
                        raise process.failure(f"exited with status {process.exit_status}")
            return found

        return await until(
            holds, self.layout.grace_s + patience_s, explain=lambda: f"Expected: {what}. {self.describe()}"
        )

    async def until_busy(self, workers: Mapping[str, int]) -> None:
        """Wait until each of these tenants has exactly this many pods bound, each with a task."""

        def is_so() -> bool:
            bound = self.recorder.bound()
            return all(
                bound[name] == len(self.applications[name].running) == n for name, n in workers.items()
            )

        await self.until(f"the busy workers are {dict(workers)}", is_so)

    async def until_all_is_read(self) -> None:
        """Wait until Sublet has read every event so far.

        Sublet answers a submission only if it refuses it. So this sends an invalid task to every partition
        for every tenant, and waits for the refusals.
        """
        topic, refusals = self.topics.topic("task-submitted"), self.recorder.events["task-ended"]
        probes = set()
        async with self.topics.producer() as producer:
            for tenant, application in self.applications.items():
                await application.flush()
                for partition in await producer.partitions_for(topic):
                    probes.add(task := f"probe-{uuid4().hex}")
                    data = {"task": task, "tenant": tenant, "placement": {"bare": True}}
                    await producer.send_and_wait(topic, json.dumps(data).encode(), partition=partition)
        await self.until("all is read", lambda: probes <= {event["data"]["task"] for event in refusals})

    def describe(self) -> str:
        bound = self.recorder.bound()
        tenants = [
            f"{name} has {bound[name]} bound, {len(each.running)} running and {len(each.waiting)} waiting."
            for name, each in self.applications.items()
        ]
        return " ".join([*tenants, f"The logs are in {self.installation.processes['scaler'].log.parent}."])


@asynccontextmanager
async def running_rig(
    kafka: Kafka, plane: ControlPlane, layout: Layout, directory: Path, install: Installer = installed
) -> AsyncIterator[Rig]:
    """Start an installation, and yield once every service has a leader. Several can run side by side."""
    undo = ExitStack()
    try:
        # Install on a thread, or this would block the recorders of other rigs and skew their times.
        installation = await asyncio.to_thread(undo.enter_context, install(kafka, plane, layout, directory))
        topics = Topics(kafka.bootstrap, installation.name)
        applications = {
            tenant: Application(tenant, topics, own_topic=tenant in layout.own_topics)
            for tenant in layout.external_tenants
        }
        recorder = Recorder(topics, plane.kubeconfig, installation.name)
        rig = Rig(layout, installation, topics, applications, recorder)
        for process in installation.processes.values():
            if not process.running:
                process.start()
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(recorder.run(layout.recorded))]
            running += [tasks.create_task(application.run()) for application in applications.values()]
            await rig.until("every service leads", lambda: all_lead(installation.processes))
            yield rig
            for task in running:
                task.cancel()
    finally:
        await asyncio.to_thread(undo.close)


def all_lead(processes: Mapping[str, Server]) -> bool:
    """Whether each service's process has logged that it leads."""
    leaderless = {"gateway": "Listening", "failsafe": "Running"}
    return all(
        f"sublet.{service}: {leaderless.get(service, 'Leading')}" in process.log.read_text()
        for service, process in processes.items()
    )
