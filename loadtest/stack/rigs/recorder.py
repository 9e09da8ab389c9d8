"""Records Sublet's events and, from a watch of its own, the pods, so that each can check the other."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack.kubelet.reconciler import keep_watching
from loadtest.stack.rigs.topics import Json, Topics, name_of
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection

OWN_POD = "stack.sublet.dev/own-pod"
"""A pod with this label counts as gone once it has exited, though its Job keeps the object."""


@dataclass
class PodLifetime:
    """The lifetime of a pod that was bound to a node. The times are when the recorder saw each change."""

    name: str
    uid: str
    tenant: str
    bound_at: float
    terminating_at: float | None = None
    gone_at: float | None = None
    outcome: str | None = None
    """The last phase of an own pod that has exited."""


class Recorder:
    def __init__(self, topics: Topics, kubeconfig: Path, namespace: str) -> None:
        self.events: defaultdict[str, list[Json]] = defaultdict(list)
        """The events so far, by their type's short name."""
        self.lifetimes: dict[str, PodLifetime] = {}
        """Every pod that has been bound, by UID."""
        self.most_bound = 0
        self._bound: dict[str, PodLifetime] = {}
        self._topics = topics
        self._kubeconfig = kubeconfig
        self._namespace = namespace

    async def run(self, names: Sequence[str]) -> None:
        """Record the events of these types, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_pods())
            async for event in self._topics.read(names):
                self.events[name_of(event)].append(event)

    def bound(self) -> Counter[str]:
        """Count each tenant's bound pods, including those that are terminating."""
        return Counter(lifetime.tenant for lifetime in self._bound.values())

    def ended(self) -> set[str]:
        """The UIDs of the pods that were bound, and have been told to stop."""
        return {
            uid
            for uid, lifetime in self.lifetimes.items()
            if lifetime.terminating_at or (lifetime.gone_at and lifetime.outcome != "Succeeded")
        }

    def chosen(self) -> set[str]:
        """The UIDs of the pods that Sublet has said it removes or evicts."""
        removed = {name for event in self.events["replica-change"] for name in event["data"]["remove"]}
        evicted = {event["data"]["uid"] for event in self.events["eviction"]}
        return evicted | {uid for uid, lifetime in self.lifetimes.items() if lifetime.name in removed}

    def notices(self, state: str) -> list[Json]:
        return [event for event in self.events["notice"] if event["data"]["state"] == state]

    async def _follow_pods(self) -> None:
        connection = await ApiConnection.open(self._kubeconfig)
        try:
            await keep_watching(connection, f"/api/v1/namespaces/{self._namespace}/pods", self._on_pod)
        finally:
            await connection.close()

    def _on_pod(self, key: str, pod: Json | None) -> None:
        if pod is None:
            if gone := self._bound.pop(key, None):
                gone.gone_at = time.time()
        elif pod["spec"].get("nodeName"):
            metadata, now = pod["metadata"], time.time()
            new = PodLifetime(metadata["name"], metadata["uid"], metadata["labels"]["app"], now)
            lifetime = self._bound[key] = self.lifetimes.setdefault(new.uid, new)
            if "deletionTimestamp" in metadata and lifetime.terminating_at is None:
                lifetime.terminating_at = now
            if OWN_POD in metadata["labels"] and (phase := pod["status"].get("phase")) in (
                "Succeeded",
                "Failed",
            ):
                lifetime.outcome, lifetime.gone_at = phase, lifetime.gone_at or now
                del self._bound[key]
            self.most_bound = max(self.most_bound, len(self._bound))
