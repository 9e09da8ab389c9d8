"""Reads what the checks need from Kubernetes.

Its only requests other than GET store nothing: access reviews, and a dry run of one pod for each pool.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import POLICY_KINDS
from sublet.adapters.cluster.kubernetes.read.objects import gates_with_own, has_gate, read_pod
from sublet.adapters.cluster.kubernetes.watch.reflector import key_of, pages
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS
from sublet.api.policy import Policy, Pool
from sublet.api.policy.shadowing import labels_matching
from sublet.cli.doctor.checks.permissions import REVIEWING, needed_by
from sublet.cli.doctor.checks.policy import validate_policy
from sublet.cli.doctor.checks.references import CLAIM, pull_secrets_of, required_by
from sublet.cli.doctor.snapshot import OWN_LABEL, ClusterSnapshot, PoolWorkload, RbacRule, Reference
from sublet.controllers.framework.cluster import ClusterError, Pod
from sublet.controllers.observer.workers.own_pods import OwnPods
from sublet.controllers.observer.workers.shapes import ShapeLearner

_LISTS = {
    "Node": paths.NODES_PATH,
    "Deployment": paths.DEPLOYMENTS_PATH,
    "PodTemplate": "/api/v1/podtemplates",
    "ResourceQuota": "/api/v1/resourcequotas",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "HorizontalPodAutoscaler": "/apis/autoscaling/v2/horizontalpodautoscalers",
    "ScaledObject": "/apis/keda.sh/v1alpha1/scaledobjects",
    "VerticalPodAutoscaler": "/apis/autoscaling.k8s.io/v1/verticalpodautoscalers",
}
_LOCAL_QUEUES = [f"/apis/kueue.x-k8s.io/{version}/localqueues" for version in ("v1beta2", "v1beta1")]
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
"""A container with this security context meets every Pod Security Standard."""
_CRDS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_REVIEWS_PATH = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_MAX_CONCURRENT = 8


async def read_cluster(connection: ApiConnection, policy: Policy | None, time: float) -> ClusterSnapshot:
    """Read the snapshot. If `policy` is `None`, the policy is read from the cluster too.

    A refused request skips only the checks that need its answer. Other failures raise `ClusterError`.
    """
    snapshot = ClusterSnapshot(time, await connection.get("/version"), policy_is_file=policy is not None)
    if not isinstance(snapshot.version, dict) or "gitVersion" not in snapshot.version:
        raise ClusterError("The kubeconfig's server is not a Kubernetes API server: it has no version.")
    reader = _Reader(connection, snapshot)
    lists = _LISTS | {kind: paths.resources_path(kind) for kind in POLICY_KINDS if policy is None}
    await reader.run((f"list {kind} objects", reader.objects(kind, path)) for kind, path in lists.items())
    await reader.run([("list Pod objects", reader.pods()), ("read the CRDs", reader.crds())])
    if policy is None and not snapshot.lists.keys() >= set(POLICY_KINDS):
        # If one kind is unreadable, drop all: the others' references to it would seem to be dangling.
        for kind in POLICY_KINDS:
            snapshot.lists.pop(kind, None)
    snapshot.policy = policy or validate_policy(snapshot.policy_objects, time)[0]
    snapshot.workloads = _workloads_in(snapshot)
    snapshot.selected = _selected_in(snapshot)

    if selecting := [pool for pool in snapshot.policy.pools if pool.spec.selector]:
        await reader.run(
            [
                ("list Namespace objects", reader.objects("Namespace", paths.NAMESPACES_PATH)),
                ("list LocalQueue objects", reader.local_queues()),
                *(("try a pod in a dry run", reader.try_own_pod(pool)) for pool in selecting),
            ]
        )
    await reader.run(("try a pod in a dry run", reader.try_pod(each)) for each in snapshot.workloads.values())
    await reader.run((f"get {each.kind} objects", reader.referenced(each)) for each in _references(snapshot))
    await reader.run(
        (REVIEWING, reader.review(each.namespace, each.account, permission))
        for each in snapshot.components
        for permission in needed_by(each, snapshot.policy)
    )
    if snapshot.policy.has_balance:
        await reader.run([("read the metrics API", reader.metrics())])
    return snapshot


@dataclass
class _Reader:
    """Each request adds its answer to the snapshot."""

    connection: ApiConnection
    snapshot: ClusterSnapshot

    async def run(self, requests: Iterable[tuple[str, Awaitable[None]]]) -> None:
        """Run requests a few at a time. Each comes with the name of its action, in case it is refused."""
        queue = iter(requests)
        failures = []

        async def work() -> None:
            for action, request in queue:
                try:
                    await request
                except ClusterError as error:
                    if isinstance(error, StatusError) and error.code != HTTPStatus.UNAUTHORIZED:
                        self.snapshot.refused.setdefault(action, error)
                    else:
                        failures.append(error)
                        return

        await asyncio.gather(*(work() for _ in range(_MAX_CONCURRENT)))
        if failures:
            raise failures[0]

    async def _items(self, path: str) -> AsyncIterator[Json]:
        async for page in pages(self.connection.get, path):
            for item in page["items"] or ():
                item["metadata"].pop("managedFields", None)
                yield item

    async def objects(self, kind: str, path: str) -> None:
        # Anyone may ask whether an API exists, so a cluster without KEDA needs no permission for it.
        served = await self.connection.if_found("GET", path.rpartition("/")[0]) or {"resources": []}
        is_served = path.rpartition("/")[2] in (each["name"] for each in served["resources"])
        self.snapshot.lists[kind] = [item async for item in self._items(path)] if is_served else []

    async def local_queues(self) -> None:
        for path in _LOCAL_QUEUES:
            if not self.snapshot.all("LocalQueue"):
                await self.objects("LocalQueue", path)

    async def crds(self) -> None:
        if not self.snapshot.policy_is_file:
            names = [f"{kind.lower()}s.sublet.dev" for kind in POLICY_KINDS]
            found = [await self.connection.if_found("GET", f"{_CRDS_PATH}/{name}") for name in names]
            self.snapshot.lists["CustomResourceDefinition"] = [each for each in found if each]

    async def pods(self) -> None:
        own_namespaces = {each.namespace for each in self.snapshot.components}
        async for item in self._items("/api/v1/pods"):
            metadata = item["metadata"]
            home = metadata["namespace"] if metadata["namespace"] in own_namespaces else None
            if pod := read_pod(item, home):
                self.snapshot.pods.append(pod)
                if OWN_LABEL in metadata.get("labels", {}).items():
                    self.snapshot.own_pods.append(item)

    async def try_pod(self, workload: PoolWorkload) -> None:
        """Create one pod in a dry run, to see what admission adds to a real worker, or why it refuses one."""
        metadata = workload.template.get("metadata", {})
        spec = workload.template["spec"]
        pod = {
            "metadata": {key: metadata.get(key) for key in ("labels", "annotations")}
            | {"generateName": f"{workload.target['metadata']['name']}-"},
            "spec": spec | {"schedulingGates": gates_with_own(spec)},
        }
        path = paths.pods_path(workload.pool.metadata.namespace)
        try:
            created = await self.connection.request("POST", path, pod, query={"dryRun": "All"})
            workload.admitted = created["spec"]
        except StatusError as error:
            if _is_no_verdict(error):
                raise
            # The pool's own workers may be what fills a quota, which `check_quotas` works out.
            if "exceeded quota" not in str(error):
                workload.refusal = str(error)

    async def try_own_pod(self, pool: Pool) -> None:
        """Create a pod that the Pool selects in a dry run, to see whether the webhook gates it."""
        if pool.spec.selector is None or (labels := labels_matching(pool.spec.selector)) is None:
            return
        container = {"name": "trial", "image": DEFAULT_PLACEHOLDERS.image, "securityContext": _RESTRICTED}
        pod = {"metadata": {"generateName": "trial-", "labels": labels}, "spec": {"containers": [container]}}
        path = paths.pods_path(pool.metadata.namespace)
        try:
            if not has_gate(
                (await self.connection.request("POST", path, pod, query={"dryRun": "All"}))["spec"]
            ):
                self.snapshot.ungated_trials.add(pool.key)
        except StatusError as error:
            # The pod is made up, so a rule that refuses it says nothing of the tenant's pods.
            if _is_no_verdict(error):
                raise

    async def referenced(self, reference: Reference) -> None:
        kind, namespace, name = reference
        path = f"/api/v1/namespaces/{namespace}/{kind.lower()}s/{quote(name, safe='')}"
        found = await self.connection.if_found("GET", path)
        if found and kind != CLAIM:
            found = {"keys": [*found.get("data", ()), *found.get("binaryData", ())]}
        self.snapshot.referenced[reference] = found

    async def review(self, namespace: str, account: str, permission: RbacRule) -> None:
        qualified, _, subresource = permission.resource.partition("/")
        resource, _, group = qualified.partition(".")
        where = {"group": group, "resource": resource, "subresource": subresource}
        accounts = "system:serviceaccounts"
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [accounts, f"{accounts}:{namespace}", "system:authenticated"],
            "resourceAttributes": permission._asdict() | where,
        }
        if not (await self.connection.request("POST", _REVIEWS_PATH, {"spec": spec}))["status"]["allowed"]:
            self.snapshot.denied.setdefault((namespace, account), set()).add(permission)

    async def metrics(self) -> None:
        try:
            await self.connection.get(f"{paths.METRICS_PATH}/nodes", limit="1")
        except StatusError as error:
            if error.code == HTTPStatus.FORBIDDEN:
                raise
            self.snapshot.metrics_fault = f"The metrics API cannot be read. {error}"


def _is_no_verdict(error: StatusError) -> bool:
    """Whether the request for a pod failed before admission had a look at it."""
    is_the_callers_fault = 'cannot create resource "pods"' in str(error)
    return is_the_callers_fault or error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)


def _selected_in(snapshot: ClusterSnapshot) -> dict[str, list[Pod]]:
    workers = {pod.uid for workload in snapshot.workloads.values() for pod in workload.pods}
    own_pods = OwnPods(ShapeLearner())
    own_pods.begin_resync(snapshot.policy, set())
    selected: dict[str, list[Pod]] = {}
    for pod in snapshot.pods:
        if pod.uid not in workers and (pool := own_pods.pool_of(pod)):
            selected.setdefault(pool, []).append(pod)
    return selected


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
