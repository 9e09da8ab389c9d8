"""The tenant of a crash run that submits Jobs. Their templates have the gate, so no webhook is needed."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from random import Random

from loadtest.stack import manifests
from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.rigs.recorder import OWN_POD, Recorder
from loadtest.stack.rigs.topics import Json

BATCH = "batch"

_MOST_OPEN_PODS = 5
_PAUSE_S = 4
_RUN_S = (2, 4, 8)


class BatchTenant:
    def __init__(self, plane: ControlPlane, namespace: str, recorder: Recorder) -> None:
        self._plane = plane
        self._namespace = namespace
        self._recorder = recorder
        self._pods: dict[str, int] = {}
        """How many pods each Job has to complete."""
        self._creating: asyncio.Task[None] | None = None

    @property
    def completions(self) -> int:
        return sum(each.outcome == "Succeeded" for each in self._recorder.lifetimes.values())

    @property
    def is_done(self) -> bool:
        return self.completions >= sum(self._pods.values())

    async def generate_load(self, seed: int) -> None:
        """Run until cancelled. The tenant takes its reservation back in bursts, and borrows besides."""
        random = Random(f"jobs {seed}")
        while True:
            while self.is_done or (random.random() < 0.5 and self._open < _MOST_OPEN_PODS):
                self._pods[name := f"job-{len(self._pods)}"] = pods = random.choice((1, 1, 1, 2))
                job = _job(self._namespace, name, pods, random.choice(_RUN_S))
                self._creating = asyncio.create_task(self._create(job))
                await asyncio.shield(self._creating)
            await asyncio.sleep(random.uniform(0, 2 * _PAUSE_S))

    def breaches(self) -> Iterator[str]:
        """No Job has a retry to spare, so an eviction that costs one fails it."""
        for line in self._plane.kubectl("get", "jobs", "-n", self._namespace, "--no-headers").splitlines():
            if "Fail" in line:
                yield f"The Job {line.split()[0]} has failed."

    @property
    def _open(self) -> int:
        return sum(self._pods.values()) - self.completions

    async def _create(self, job: Json) -> None:
        """The API server may be down, or may have stored the Job without answering."""
        while True:
            with suppress(OSError):
                try:
                    await asyncio.to_thread(self._plane.create, job)
                except RefusalError as refusal:
                    if "AlreadyExists" not in str(refusal):
                        raise
                return
            await asyncio.sleep(1)


def _job(namespace: str, name: str, pods: int, seconds: int) -> Json:
    """A Job of several pods is a gang."""
    template = manifests.template(BATCH, gated=True, command=["sleep", str(seconds)], restartPolicy="Never")
    template["metadata"]["labels"] |= {OWN_POD: ""} | ({"sublet.dev/gang": name} if pods > 1 else {})
    template["metadata"]["annotations"] |= {"sublet.dev/gang-size": str(pods)} if pods > 1 else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template},
    }
