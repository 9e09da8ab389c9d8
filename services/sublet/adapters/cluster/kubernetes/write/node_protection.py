"""The annotations that keep Cluster Autoscaler and Karpenter from removing a node."""

from collections.abc import Mapping

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import ANCHORED

_KARPENTER = {"karpenter.sh/do-not-disrupt": "true"}
KEEP_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", **_KARPENTER}
"""These go on a pod, and protect the pod's node. `KEEP_THIS_NODE` goes on the node itself."""
KEEP_THIS_NODE = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", **_KARPENTER}


def protection_annotations(
    annotations: Mapping[str, str], keep: Mapping[str, str] = KEEP_NODE
) -> dict[str, str]:
    """Return the annotations to add. `ANCHORED` lists them, so that those set by others are never removed."""
    if ANCHORED in annotations:
        return {}
    added = {name: value for name, value in keep.items() if name not in annotations}
    return added | {ANCHORED: ",".join(added)}


def protection_removal(
    annotations: Mapping[str, str], keep: Mapping[str, str] = KEEP_NODE
) -> dict[str, None]:
    """Return a merge patch that removes the annotations which Sublet added."""
    added = keep.keys() & annotations.get(ANCHORED, "").split(",")
    return dict.fromkeys([ANCHORED, *added])


def protection_patch(item: Json, protects: bool, keep: Mapping[str, str] = KEEP_NODE) -> Mapping[str, object]:
    """Return the merge patch of a pod's or node's annotations that starts or ends the protection."""
    change = protection_annotations if protects else protection_removal
    return change(item["metadata"].get("annotations", {}), keep)
