"""Runs a local process for each ready pod of the embedded cluster, and removes the pod when it exits."""

import asyncio
import math
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.client.execution.processes import KILL_AFTER_S
from sublet.client.execution.watchdog import ProcessWatchdog, signal_group
from sublet.controllers.framework.cluster import Pod

_RESTART_AFTER_S = 1


class LocalKubelet:
    def __init__(
        self,
        cluster: EmbeddedCluster,
        command: Sequence[str],
        environment: Mapping[str, str],
        watchdog: ProcessWatchdog,
    ) -> None:
        self._cluster = cluster
        self._command = command
        self._environment = environment
        self._watchdog = watchdog
        self._changed: dict[str, asyncio.Event] = {}
        # A terminating pod with a process stays until its kill time, or until `_run_pod` reports the exit.
        cluster.simulated.linger = lambda p: math.inf if f"{p.namespace}/{p.name}" in self._changed else 0

    async def run(self) -> None:
        """Run until cancelled, and then wait for every process to end."""
        async with self._cluster.watch() as deltas, asyncio.TaskGroup() as pods_running:
            async for delta in deltas:
                for key in delta.pods:
                    if key in self._changed:
                        self._changed[key].set()
                    elif (pod := self._running(key)) and pod.ready:
                        self._changed[key] = asyncio.Event()
                        pods_running.create_task(self._run_pod(key, pod))

    def _running(self, key: str) -> Pod | None:
        pod = self._cluster.simulated.pods.get(key)
        return pod if pod and pod.killed_at is None else None

    async def _run_pod(self, key: str, pod: Pod) -> None:
        exit_code = await self._run_process(key, pod)
        if self._running(key) and pod.job is None:
            # Back off, because the replacement pod starts at once and may crash in the same way.
            await asyncio.sleep(_RESTART_AFTER_S)
        del self._changed[key]
        with self._cluster.changing() as now:
            if self._running(key) and pod.job:
                self._cluster.simulated.end(key, "failed" if exit_code else "succeeded", now)
            elif key in self._cluster.simulated.pods:
                self._cluster.simulated.kill(key, now)

    async def _run_process(self, key: str, pod: Pod) -> int:
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.DEVNULL,
            env={**os.environ, **self._environment, "SUBLET_WORKER": pod.name},
            start_new_session=True,
        )
        self._watchdog.guard(process.pid)
        signalling = asyncio.create_task(self._signal(key, process.pid))
        try:
            return await process.wait()
        except asyncio.CancelledError:
            signal_group(process.pid, signal.SIGINT)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), KILL_AFTER_S + 1)
            raise
        finally:
            signalling.cancel()
            self._watchdog.end(process.pid)
            await process.wait()

    async def _signal(self, key: str, group: int) -> None:
        while self._running(key):
            await self._next_change(key)
        signal_group(group, signal.SIGTERM)
        while key in self._cluster.simulated.pods:
            await self._next_change(key)
        signal_group(group, signal.SIGKILL)

    async def _next_change(self, key: str) -> None:
        await self._changed[key].wait()
        self._changed[key].clear()
