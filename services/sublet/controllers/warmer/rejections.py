"""Plans placeholders for pods that a kubelet rejected with `OutOfpods`.

A rejected pod fails instead of staying Pending, so no node autoscaler sees it. A placeholder of the same
shape stays Pending, and brings a new node.
"""

from collections import Counter
from dataclasses import replace

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node, Placeholders, PodRejection
from sublet.controllers.framework.constraints import HOSTNAME, NODE_NAME, OWN_TAINTS, Taint, Toleration
from sublet.controllers.framework.serialization import checksum

MAX_SHAPES = 4
MAX_REPLICAS_PER_SHAPE = 3
"""A ReplicaSet can have thousands of pods rejected in a minute, each replacing the last."""


def placeholders_for_rejections(cache: Cache) -> dict[str, Placeholders]:
    rejections = sorted(cache.rejections.values(), key=lambda each: (each.at, each.uid))
    shapes = Counter(_shape_of(each, cache.nodes.get(each.node)) for each in rejections if not each.resident)
    wanted = {}
    for shape, count in list(shapes.items())[:MAX_SHAPES]:
        name = f"pod-slots:{checksum(shape)}"
        wanted[name] = replace(shape, name=name, replicas=min(count, MAX_REPLICAS_PER_SHAPE))
    return wanted


def _shape_of(rejection: PodRejection, node: Node | None) -> Placeholders:
    """The pod's requests and constraints, without those that tie it to one node or one hold."""
    constraints = rejection.constraints
    labels = dict(constraints.node_selector)
    for term in constraints.affinity[:1]:
        labels |= {each.key: each.values[0] for each in term if each.operator == "In" and each.values}
    return Placeholders(
        name="",
        replicas=0,
        requests=tuple(sorted(each for each in rejection.requests.items() if each[0] != "pods" and each[1])),
        node_selector=tuple(sorted(each for each in labels.items() if each[0] not in (HOSTNAME, NODE_NAME))),
        tolerations=_tolerations(constraints.tolerations, node.taints if node else ()),
    )


def _tolerations(own: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> tuple[Toleration, ...]:
    """Narrow a wildcard toleration to the node's taints, or the placeholder could land on the full node."""
    named = [each for each in own if each.key]
    named += [Toleration(taint.key) for taint in taints if any(not t.key and t.tolerates(taint) for t in own)]
    return tuple(dict.fromkeys(each for each in named if each.key not in OWN_TAINTS))
