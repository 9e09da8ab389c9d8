"""Writes Sublet's taints on a node, and keeps node autoscalers from removing an empty held node."""

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import NODES_PATH, node_path
from sublet.adapters.cluster.kubernetes.names import ANCHORED
from sublet.adapters.cluster.kubernetes.write.node_protection import KEEP_THIS_NODE, protection_patch
from sublet.controllers.framework.cluster import Lock, TaintFull
from sublet.controllers.framework.constraints import FORMER_LOCK, FULL, LOCK, OWN_TAINTS


async def taint_node(connection: ApiConnection, call: Lock | TaintFull) -> None:
    node = await connection.get(path := node_path(call.name))
    # A patch replaces the whole list, so without the version it would drop a taint that has just been added.
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
    if isinstance(call, Lock):
        metadata["annotations"] = protection_patch(node, bool(call.hold), KEEP_THIS_NODE)
        taints = [taint for taint in _taints(node) if taint["key"] not in (LOCK, FORMER_LOCK)]
        if call.hold:
            taints.append({"key": LOCK, "value": call.hold, "effect": "NoSchedule"})
    else:
        taints = [taint for taint in _taints(node) if taint["key"] != FULL]
        if call.full:
            taints.append({"key": FULL, "effect": "NoSchedule"})
    await connection.patch(path, {"metadata": metadata, "spec": {"taints": taints or None}})


async def locked_nodes(connection: ApiConnection) -> list[str]:
    """Return the nodes that have a taint of Sublet's, or that are still protected for a hold."""
    return [
        node["metadata"]["name"]
        for node in (await connection.get(NODES_PATH))["items"]
        if any(taint["key"] in OWN_TAINTS for taint in _taints(node))
        or ANCHORED in node["metadata"].get("annotations", {})
    ]


def _taints(node: Json) -> list[Json]:
    return node.get("spec", {}).get("taints") or []
