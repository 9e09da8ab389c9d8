"""Reads what the checks need from Kubernetes.

Its only requests other than GET store nothing: access reviews, and a dry run of one pod for each pool.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable
from http import HTTPStatus
from urllib.parse import quote

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import (
    DEPLOYMENTS_PATH,
    METRICS_PATH,
    NODES_PATH,
    pods_path,
    resources_path,
)
from sublet.adapters.cluster.kubernetes.names import GATE
from sublet.adapters.cluster.kubernetes.read.objects import other_gates, read_pod
from sublet.adapters.cluster.kubernetes.watch.reflector import PAGE_SIZE, PAGE_TIMEOUT_S, key_of
from sublet.api.policy import Policy
from sublet.cli.doctor.checks.permissions import needed_by
from sublet.cli.doctor.checks.policy import validate_policy
from sublet.cli.doctor.checks.references import CLAIM, pull_secrets_of, required_by
from sublet.cli.doctor.snapshot import (
    OWN_LABEL,
    POLICY_KINDS,
    ClusterSnapshot,
    PoolWorkload,
    RbacRule,
    Reference,
)
from sublet.controllers.framework.cluster import ClusterError, Pod

_LISTS = {
    "Node": NODES_PATH,
    "Deployment": DEPLOYMENTS_PATH,
    "PodTemplate": "/api/v1/podtemplates",
    "ResourceQuota": "/api/v1/resourcequotas",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "HorizontalPodAutoscaler": "/apis/autoscaling/v2/horizontalpodautoscalers",
    "ScaledObject": "/apis/keda.sh/v1alpha1/scaledobjects",
    "VerticalPodAutoscaler": "/apis/autoscaling.k8s.io/v1/verticalpodautoscalers",
}
_CRDS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_REVIEWS_PATH = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_MAX_CONCURRENT = 8


class ClusterReader:
    """A refused request skips only the checks that need its answer. Other failures raise `ClusterError`."""

    def __init__(self, connection: ApiConnection) -> None:
        self._connection = connection
        self.refused: dict[str, StatusError] = {}
        """The first refusal of each action, such as `list Node objects`."""

    async def read(self, policy: Policy | None, time: float) -> ClusterSnapshot:
        """Read the snapshot. If `policy` is `None`, the policy is read from the cluster too."""
        snapshot = ClusterSnapshot(
            time, await self._connection.get("/version"), policy_is_file=policy is not None
        )
        if not isinstance(snapshot.version, dict) or "gitVersion" not in snapshot.version:
            raise ClusterError("The kubeconfig's server is not a Kubernetes API server: it has no version.")
        paths = _LISTS | {kind: resources_path(kind) for kind in POLICY_KINDS if policy is None}
        await self._run_all(
            (f"list {kind} objects", self._list(snapshot, kind, paths[kind])) for kind in paths
        )
        await self._run_all(
            [("list Pod objects", self._pods(snapshot)), ("read the CRDs", self._crds(snapshot))]
        )
        if policy is None and not snapshot.lists.keys() >= set(POLICY_KINDS):
            # If one kind is unreadable, drop all: the others' references to it would seem to be dangling.
            snapshot.lists = {kind: each for kind, each in snapshot.lists.items() if kind not in POLICY_KINDS}
        snapshot.policy = policy or validate_policy(snapshot.policy_objects, time)[0]
        snapshot.workloads = _workloads_in(snapshot)

        await self._run_all(
            ("try a pod in a dry run", self._try_pod(each)) for each in snapshot.workloads.values()
        )
        await self._run_all(
            (f"get {each.kind} objects", self._get(snapshot, each)) for each in _references(snapshot)
        )
        await self._run_all(
            ("review Sublet's permissions", self._review(snapshot, each.namespace, each.account, permission))
            for each in snapshot.components
            for permission in needed_by(each, snapshot.policy)
        )
        if snapshot.policy.has_balance:
            await self._run_all([("read the metrics API", self._metrics(snapshot))])
        return snapshot

    async def _run_all(self, requests: Iterable[tuple[str, Awaitable[None]]]) -> None:
        """Run requests a few at a time. Each comes with the name of its action, in case it is refused."""
        queue = iter(requests)
        failures = []

        async def work() -> None:
            for action, request in queue:
                try:
                    await request
                except ClusterError as error:
                    if isinstance(error, StatusError) and error.code != HTTPStatus.UNAUTHORIZED:
                        self.refused.setdefault(action, error)
                    else:
                        failures.append(error)
                        return

        await asyncio.gather(*(work() for _ in range(_MAX_CONCURRENT)))
        if failures:
            raise failures[0]

    async def _items(self, path: str) -> AsyncIterator[Json]:
        query = {"limit": str(PAGE_SIZE)}
        while True:
            page = await self._connection.get(path, PAGE_TIMEOUT_S, **query)
            for item in page["items"] or ():
                item["metadata"].pop("managedFields", None)
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def _find(self, path: str) -> Json | None:
        try:
            return await self._connection.get(path)
        except StatusError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def _list(self, snapshot: ClusterSnapshot, kind: str, path: str) -> None:
        # Anyone may ask whether an API exists, so a cluster without KEDA needs no permission for it.
        served = await self._find(path.rpartition("/")[0]) or {"resources": []}
        is_served = path.rpartition("/")[2] in (each["name"] for each in served["resources"])
        snapshot.lists[kind] = [item async for item in self._items(path)] if is_served else []

    async def _crds(self, snapshot: ClusterSnapshot) -> None:
        if not snapshot.policy_is_file:
            found = [await self._find(f"{_CRDS_PATH}/{kind.lower()}s.sublet.dev") for kind in POLICY_KINDS]
            snapshot.lists["CustomResourceDefinition"] = [each for each in found if each]

    async def _pods(self, snapshot: ClusterSnapshot) -> None:
        own_namespaces = {each.namespace for each in snapshot.components}
        async for item in self._items("/api/v1/pods"):
            metadata = item["metadata"]
            if pod := read_pod(
                item, metadata["namespace"] if metadata["namespace"] in own_namespaces else None
            ):
                snapshot.pods.append(pod)
                if OWN_LABEL in metadata.get("labels", {}).items():
                    snapshot.own_pods.append(item)

    async def _try_pod(self, workload: PoolWorkload) -> None:
        """Create one pod in a dry run, to see what admission adds to a real worker, or why it refuses one."""
        metadata = workload.template.get("metadata", {})
        spec = workload.template["spec"]
        pod = {
            "metadata": {key: metadata.get(key) for key in ("labels", "annotations")}
            | {"generateName": f"{workload.target['metadata']['name']}-"},
            "spec": spec | {"schedulingGates": [*other_gates(spec), {"name": GATE}]},
        }
        path = pods_path(workload.pool.metadata.namespace)
        try:
            created = await self._connection.request("POST", path, pod, query={"dryRun": "All"})
            workload.admitted = created["spec"]
        except StatusError as error:
            is_the_callers_fault = 'cannot create resource "pods"' in str(error)
            if is_the_callers_fault or error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS):
                raise
            # The pool's own workers may be what fills a quota, which `check_quotas` works out.
            if "exceeded quota" not in str(error):
                workload.refusal = str(error)

    async def _get(self, snapshot: ClusterSnapshot, reference: Reference) -> None:
        kind, namespace, name = reference
        found = await self._find(f"/api/v1/namespaces/{namespace}/{kind.lower()}s/{quote(name, safe='')}")
        if found and kind != CLAIM:
            found = {"keys": [*found.get("data", ()), *found.get("binaryData", ())]}
        snapshot.referenced[reference] = found

    async def _review(
        self, snapshot: ClusterSnapshot, namespace: str, account: str, permission: RbacRule
    ) -> None:
        qualified, _, subresource = permission.resource.partition("/")
        resource, _, group = qualified.partition(".")
        where = {"group": group, "resource": resource, "subresource": subresource}
        accounts = "system:serviceaccounts"
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [accounts, f"{accounts}:{namespace}", "system:authenticated"],
            "resourceAttributes": permission._asdict() | where,
        }
        if not (await self._connection.request("POST", _REVIEWS_PATH, {"spec": spec}))["status"]["allowed"]:
            snapshot.denied.setdefault((namespace, account), set()).add(permission)

    async def _metrics(self, snapshot: ClusterSnapshot) -> None:
        try:
            await self._connection.get(f"{METRICS_PATH}/nodes", limit="1")
        except StatusError as error:
            if error.code == HTTPStatus.FORBIDDEN:
                raise
            snapshot.metrics_fault = f"The metrics API cannot be read. {error}"


def _workloads_in(snapshot: ClusterSnapshot) -> dict[str, PoolWorkload]:
    targets = {
        (kind, key_of(each)): each for kind in ("Deployment", "PodTemplate") for each in snapshot.all(kind)
    }
    pods: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        kind, name = ("PodTemplate", pod.template) if pod.template else ("Deployment", pod.deployment)
        pods[kind, f"{pod.namespace}/{name}"].append(pod)
    return {
        pool.key: PoolWorkload(pool, targets[key], pods[key])
        for pool in snapshot.policy.pools
        if (key := (pool.target_kind, pool.target)) in targets
    }


def _references(snapshot: ClusterSnapshot) -> set[Reference]:
    specs = [(each.pool.metadata.namespace, each.spec) for each in snapshot.workloads.values()]
    specs += [(each.namespace, each.pod_spec) for each in snapshot.components]
    return {reference for each in specs for reference in (*required_by(*each), *pull_secrets_of(*each))}
