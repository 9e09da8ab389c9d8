"""Keeps what Sublet says, and what Kubernetes itself says of the pods, so that one can check the other."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack.kubelet.reconciler import keep_following
from loadtest.stack.rigs.topics import Json, Topics, name_of
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector


@dataclass
class PodLifetime:
    """Of a pod that was bound to a node. The times are when the recorder saw it."""

    name: str
    uid: str
    tenant: str
    bound_at: float
    terminating_at: float | None = None
    gone_at: float | None = None


class Recorder:
    def __init__(self, topics: Topics, kubeconfig: Path, namespace: str) -> None:
        self.events: defaultdict[str, list[Json]] = defaultdict(list)
        """By name."""
        self.lives: dict[str, PodLifetime] = {}
        """By UID."""
        self.most_bound = 0
        self._bound: dict[str, PodLifetime] = {}
        self._topics, self._kubeconfig, self._namespace = topics, kubeconfig, namespace

    async def run(self, names: Sequence[str]) -> None:
        """Keep these events, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_pods())
            async for event in self._topics.read(names):
                self.events[name_of(event)].append(event)

    def bound(self) -> Counter[str]:
        """The pods that hold room now, terminating ones too, by tenant."""
        return Counter(life.tenant for life in self._bound.values())

    def ended(self) -> set[str]:
        """The UIDs of the pods that were bound, and have been told to stop."""
        return {uid for uid, life in self.lives.items() if life.terminating_at or life.gone_at}

    def chosen(self) -> set[str]:
        """The UIDs of the pods that Sublet has said it removes or evicts."""
        removed = {name for event in self.events["replica-change"] for name in event["data"]["remove"]}
        evicted = {event["data"]["uid"] for event in self.events["eviction"]}
        return evicted | {uid for uid, life in self.lives.items() if life.name in removed}

    def notices(self, state: str) -> list[Json]:
        return [event for event in self.events["notice"] if event["data"]["state"] == state]

    async def _follow_pods(self) -> None:
        connection = await ApiConnection.open(self._kubeconfig)
        try:
            path = f"/api/v1/namespaces/{self._namespace}/pods"
            await keep_following(Reflector(connection, path, lambda pod: pod, self._see_all, self._see))
        finally:
            await connection.close()

    def _see_all(self, pods: dict[str, Json]) -> None:
        for key, pod in (dict.fromkeys(self._bound) | pods).items():
            self._see(key, pod)

    def _see(self, key: str, pod: Json | None) -> None:
        if pod is None:
            if gone := self._bound.pop(key, None):
                gone.gone_at = time.time()
        elif pod["spec"].get("nodeName"):
            metadata, now = pod["metadata"], time.time()
            new = PodLifetime(metadata["name"], metadata["uid"], metadata["labels"]["app"], now)
            life = self._bound[key] = self.lives.setdefault(new.uid, new)
            if "deletionTimestamp" in metadata and life.terminating_at is None:
                life.terminating_at = now
            self.most_bound = max(self.most_bound, len(self._bound))
