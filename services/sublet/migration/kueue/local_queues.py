"""Makes a Pool with a selector of each LocalQueue.

Users put the label that names a LocalQueue on a Job, and Sublet sees only the labels of its pods. So wherever
that cannot charge the wrong Tenant, one Pool of a namespace selects all pods, and only the others select by
the label.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sublet.migration.documents import Conversion, document
from sublet.migration.kueue.queues import QuotaNode
from sublet.migration.manifest import KUEUE, Manifest, Manifests, NotConvertibleError, Remark, fields_of

QUEUE_LABEL = f"{KUEUE}/queue-name"
_DEFAULT = "default"
"""Kueue gives the LocalQueue of this name the work that names none."""
_LONGEST_LABEL = 63


@dataclass(frozen=True)
class LocalQueue:
    origin: Manifest
    name: str
    namespace: str
    cluster_queue: QuotaNode
    is_stopped: bool


def read_local_queues(
    result: Conversion, manifests: Manifests, cluster_queues: Mapping[str, QuotaNode]
) -> Iterator[LocalQueue]:
    """Yield those that can have a Pool, and account for the others."""
    for manifest in manifests.of_kind(KUEUE, "LocalQueue"):
        result.carried_over.add(manifest)
        remarks: list[Remark] = []
        try:
            yield _read(manifest, cluster_queues, remarks)
            result.differences += remarks
        except NotConvertibleError as error:
            result.left_out += [Remark(manifest, (), "It has no Pool."), *error.remarks]


def add_pools(
    result: Conversion, manifests: Manifests, queues: Sequence[LocalQueue], tenants: Mapping[QuotaNode, str]
) -> None:
    given, carried = defaultdict[str, list[Manifest]](list), defaultdict[str, list[LocalQueue]](list)
    for manifest in manifests.of_kind(KUEUE, "LocalQueue"):
        given[manifest.namespace].append(manifest)
    for queue in queues:
        carried[queue.namespace].append(queue)
    catch_all = {namespace: _catch_all(each, given[namespace]) for namespace, each in carried.items()}
    for queue, name in zip(queues, _pool_names(result, queues, tenants), strict=True):
        has_the_rest = catch_all[queue.namespace]
        spec: dict[str, Any] = {
            "tenant": tenants[queue.cluster_queue],
            "selector": {} if queue is has_the_rest else {"matchLabels": {QUEUE_LABEL: queue.name}},
        }
        pool = document("Pool", name, spec | ({"paused": True} if queue.is_stopped else {}))
        pool["metadata"]["namespace"] = queue.namespace
        result.policy.append(pool)
        if advice := _about_the_selector(queue, has_the_rest):
            result.differences.append(Remark(queue.origin, (), advice))


def _read(manifest: Manifest, cluster_queues: Mapping[str, QuotaNode], remarks: list[Remark]) -> LocalQueue:
    root = fields_of(manifest, remarks)
    root.skip("apiVersion", "kind", "status")
    metadata, spec = root.part("metadata"), root.part("spec")
    name, namespace = metadata.object_name("name"), metadata.object_name("namespace", manifest.namespace)
    metadata.skip(*metadata)
    if len(name) > _LONGEST_LABEL:
        raise metadata.refusal("name", f"No label can name it, as it has over {_LONGEST_LABEL} characters.")
    if (node := cluster_queues.get(wanted := spec.object_name("clusterQueue"))) is None:
        raise spec.refusal(
            "clusterQueue", f"There is no Tenant for {wanted}. Import that ClusterQueue with it."
        )
    if node.namespaces is not None and namespace not in node.namespaces:
        advice = f"The namespaceSelector of {wanted} leaves out {namespace}, so Kueue admits nothing from it."
        raise spec.refusal("clusterQueue", advice)
    if (stop := spec.text("stopPolicy", "None")) not in ("None", "Hold", "HoldAndDrain"):
        raise spec.refusal("stopPolicy", "This should be None, Hold or HoldAndDrain.")
    if stop == "HoldAndDrain":
        spec.remark("stopPolicy", "Its Pool is paused, which admits no pod and lets those that run finish.")
    if (sharing := spec.part("fairSharing")).has("weight") and sharing.thousandths("weight") != 1000:
        sharing.remark(
            "weight", "A Pool has no weight. Those of one priority take turns by their recent use."
        )
    root.remark_on_the_rest()
    return LocalQueue(manifest, name, namespace, node, is_stopped=stop != "None" or node.is_stopped)


def _catch_all(queues: Sequence[LocalQueue], given: Sequence[Manifest]) -> LocalQueue | None:
    """The queue whose Pool has the pods without the label. Those that were left out have a say too."""
    if any(each.name == _DEFAULT for each in given):
        return next((each for each in queues if each.name == _DEFAULT), None)
    if len(queues) == len(given) and len({each.cluster_queue for each in queues}) == 1:
        return min(queues, key=lambda each: (each.is_stopped, each.name))
    return None


def _about_the_selector(queue: LocalQueue, catch_all: LocalQueue | None) -> str | None:
    if queue is catch_all and queue.name == _DEFAULT:
        return None
    if queue is catch_all:
        return f"Its Pool also has the pods of {queue.namespace} that name no queue, which Kueue may ignore."
    otherwise = f"they count as those of {catch_all.name}" if catch_all else "they run outside every quota"
    return (
        f"Put the label {QUEUE_LABEL} in the pod templates of its Jobs in {queue.namespace}, or {otherwise}."
    )


def _pool_names(
    result: Conversion, queues: Sequence[LocalQueue], tenants: Mapping[QuotaNode, str]
) -> Iterator[str]:
    """The Pools of one Tenant need different names, and so do those of one namespace."""
    alike = Counter((queue.cluster_queue, queue.name) for queue in queues)
    pools = (each["metadata"] for each in result.policy if each["kind"] == "Pool")
    taken = {("namespace", each["namespace"], each["name"]) for each in pools}
    for queue in queues:
        name = f"{queue.namespace}-{queue.name}" if alike[queue.cluster_queue, queue.name] > 1 else queue.name
        scopes = ("namespace", queue.namespace), ("tenant", tenants[queue.cluster_queue])
        while any((*scope, name) in taken for scope in scopes):
            name += "-queue"
        taken.update((*scope, name) for scope in scopes)
        if name != queue.name:
            advice = f"Another Pool would have this name, so its Pool is {name}."
            result.differences.append(Remark(queue.origin, ("metadata", "name"), advice))
        yield name
