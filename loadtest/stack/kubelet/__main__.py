"""The stand-in kubelet's sync loop. It reports a bound pod as Running, and runs nothing unless asked."""

import asyncio
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from loadtest.stack.kubelet.failed_starts import FailedStart, failed_start
from loadtest.stack.kubelet.reconciler import Reconciler
from loadtest.stack.kubelet.sandbox import Sandbox
from loadtest.stack.kubelet.statuses import MERGING_CONDITIONS, new_condition, now, pod_status, warning_event
from loadtest.stack.manifests import DEAD, HIDDEN_PODS, IGNORES_SIGTERM, RUNS
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import node_path, pod_path
from sublet.adapters.cluster.kubernetes.read.failures import ENDED_PHASES
from sublet.adapters.cluster.kubernetes.read.objects import condition, read_time
from sublet.controllers.framework.cluster import ClusterError

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RENEW_EVERY_S = 10
RETRY_START_AFTER_S = 1


class Kubelet:
    def __init__(self, connection: ApiConnection, directory: Path) -> None:
        self._connection = connection
        self._directory = directory
        self._sandboxes: dict[str, Sandbox] = {}
        """This and the next two are keyed by the pod's UID."""
        self._kill_times: dict[str, float] = {}
        """When each terminating pod is killed. Like a real kubelet, this ignores a later, shorter grace."""
        self._failed_starts: dict[str, object] = {}
        self._nodes = Reconciler(self._sync_node)
        self._pods = Reconciler(self._sync_pod, self._forget_pod)

    async def run(self) -> None:
        await asyncio.gather(
            self._nodes.run(self._connection, "/api/v1/nodes"),
            self._pods.run(self._connection, "/api/v1/pods", "spec.nodeName!="),
            self._renew_leases(),
        )

    def _annotations_of(self, node: str) -> Json:
        return dict(self._nodes.objects.get(node, {}).get("metadata", {}).get("annotations", {}))

    def _is_dead(self, node: str) -> bool:
        return DEAD in self._annotations_of(node)

    def _rejection(self, pod: Json) -> Json | None:
        """Return the OutOfpods status for a new pod if its node has no free pod slot."""
        node = pod["spec"]["nodeName"]
        if pod["status"]["phase"] != "Pending" or not (hidden := self._annotations_of(node).get(HIDDEN_PODS)):
            return None
        # The cache keeps pods in the order of binding, so the earlier of two new pods gets the last slot.
        earlier = takewhile(lambda each: each is not pod, self._pods.objects.values())
        used = int(hidden) + sum(
            each["spec"]["nodeName"] == node and each["status"]["phase"] not in ENDED_PHASES
            for each in earlier
        )
        limit = self._nodes.objects[node]["status"]["allocatable"]["pods"]
        if used < int(limit):
            return None
        lack = f"Node didn't have enough resource: pods, requested: 1, used: {used}, capacity: {limit}"
        return {"phase": "Failed", "reason": "OutOfpods", "message": f"Pod was rejected: {lack}"}

    async def _sync_node(self, name: str, node: Json) -> None:
        # Mark a dead node and its pods NotReady at once. The node controller would take most of a minute.
        ready = "Unknown" if self._is_dead(name) else "True"
        if condition(node["status"], "Ready").get("status") != ready:
            await self._report(node_path(name), node, {"conditions": [new_condition("Ready", ready)]})
            for key, pod in self._pods.objects.items():
                if pod["spec"]["nodeName"] == name:
                    self._pods.requeue(key)

    async def _sync_pod(self, key: str, pod: Json) -> None:
        metadata, status = pod["metadata"], pod["status"]
        path = pod_path(metadata["namespace"], metadata["name"])
        ready = condition(status, "Ready").get("status") == "True"
        sandbox = self._sandboxes.get(metadata["uid"])
        if self._is_dead(pod["spec"]["nodeName"]):
            self._forget_pod(pod)
            if ready:
                await self._report(path, pod, {"conditions": [new_condition("Ready", "False")]})
        elif killed_at := metadata.get("deletionTimestamp"):
            left_s = self._kill_times.setdefault(metadata["uid"], read_time(killed_at)) - time.time()
            if sandbox and not sandbox.task.done():
                sandbox.terminate(left_s)
            elif (
                left_s > 0
                and status["phase"] == "Running"
                and IGNORES_SIGTERM in metadata.get("annotations", {})
            ):
                self._pods.requeue(key, left_s)
            elif metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self._connection.request("DELETE", path, options)
        elif sandbox or status["phase"] not in ("Pending", "Running"):
            return
        elif rejection := self._rejection(pod):
            await self._report(path, pod, rejection)
        elif not ready or RUNS in metadata.get("annotations", {}):
            await self._start(key, path, pod)

    async def _start(self, key: str, path: str, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if failure := await failed_start(self._connection, pod):
            await self._report_failed_start(path, pod, failure)
            self._pods.requeue(key, RETRY_START_AFTER_S)
        elif RUNS in pod["metadata"].get("annotations", {}):
            # While this coroutine read the Secrets, another may have started the pod, or the pod may have
            # gone.
            if uid not in self._sandboxes and self._pods.objects.get(key) is pod:
                sandbox = self._sandboxes[uid] = Sandbox(self._connection, pod, self._directory)
                sandbox.task.add_done_callback(lambda _: self._pods.requeue(key))
        else:
            running = pod_status(pod, "Running", {"running": {"startedAt": now()}}, ready=True)
            await self._report(path, pod, running)

    async def _report_failed_start(self, path: str, pod: Json, failure: FailedStart) -> None:
        """Report a failure once for each distinct cause."""
        uid, cause = pod["metadata"]["uid"], (failure.status["phase"], failure.warnings)
        if self._failed_starts.get(uid) == cause:
            return
        await self._report(path, pod, failure.status)
        self._failed_starts[uid] = cause
        events = f"/api/v1/namespaces/{pod['metadata']['namespace']}/events"
        for reason, message in failure.warnings:
            await self._connection.request("POST", events, warning_event(pod, reason, message))

    def _forget_pod(self, pod: Json) -> None:
        self._kill_times.pop(pod["metadata"]["uid"], None)
        self._failed_starts.pop(pod["metadata"]["uid"], None)
        if sandbox := self._sandboxes.pop(pod["metadata"]["uid"], None):
            sandbox.destroy()

    async def _report(self, path: str, item: Json, status: Json) -> None:
        patch = {"metadata": {"resourceVersion": item["metadata"]["resourceVersion"]}, "status": status}
        await self._connection.request("PATCH", f"{path}/status", patch, content_type=MERGING_CONDITIONS)

    async def _renew_leases(self) -> NoReturn:
        while True:
            await asyncio.sleep(RENEW_EVERY_S)
            for name, node in list(self._nodes.objects.items()):
                if not self._is_dead(name):
                    with suppress(ClusterError):
                        await self._renew_lease(name, node["metadata"]["uid"])

    async def _renew_lease(self, node: str, uid: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": node, "ownerReferences": [owner]},
            "spec": {"holderIdentity": node, "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"},
        }
        await self._connection.request(
            "PATCH",
            f"{LEASES}/{node}",
            lease,
            query={"fieldManager": "kubelet", "force": "true"},
            content_type="application/apply-patch+yaml",
        )


async def _main(kubeconfig: Path) -> None:
    await Kubelet(await ApiConnection.open(kubeconfig), kubeconfig.with_name("pods")).run()


if __name__ == "__main__":
    asyncio.run(_main(Path(sys.argv[1])))
