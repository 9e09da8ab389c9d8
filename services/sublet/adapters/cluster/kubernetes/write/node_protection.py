"""The annotations that keep node autoscalers from removing a node."""

from collections.abc import Mapping

from sublet.adapters.cluster.kubernetes.names import ANCHORED

_KARPENTER = {"karpenter.sh/do-not-disrupt": "true"}
KEEP_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", **_KARPENTER}
"""On one of its pods."""
KEEP_THIS_NODE = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", **_KARPENTER}


def protection_annotations(
    annotations: Mapping[str, str], keep: Mapping[str, str] = KEEP_NODE
) -> dict[str, str]:
    """What to add. The mark lists Sublet's own, so that those which others have set are never touched."""
    if ANCHORED in annotations:
        return {}
    added = {name: value for name, value in keep.items() if name not in annotations}
    return added | {ANCHORED: ",".join(added)}


def protection_removal(
    annotations: Mapping[str, str], keep: Mapping[str, str] = KEEP_NODE
) -> dict[str, None]:
    """What to remove, as a merge patch says it."""
    added = keep.keys() & annotations.get(ANCHORED, "").split(",")
    return dict.fromkeys([ANCHORED, *added])
