"""Placeholders that wait in the stead of pods that were turned away, which no node autoscaler sees."""

import zlib
from collections import Counter
from dataclasses import replace

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node, Placeholders, PodRejection
from sublet.controllers.framework.constraints import HOSTNAME, NODE_NAME, OWN_TAINTS, Taint, Toleration

MOST_SHAPES = 4
MOST_OF_A_SHAPE = 3
"""A ReplicaSet can have thousands of pods turned away in a minute, each in place of the last."""


def relief(cache: Cache) -> dict[str, Placeholders]:
    rejections = sorted(cache.rejections.values(), key=lambda each: (each.at, each.uid))
    shapes = Counter(_shape_of(each, cache.nodes.get(each.node)) for each in rejections if not each.resident)
    wanted = {}
    for shape, count in list(shapes.items())[:MOST_SHAPES]:
        name = f"pod-slots:{zlib.crc32(repr(shape).encode())}"
        wanted[name] = replace(shape, name=name, replicas=min(count, MOST_OF_A_SHAPE))
    return wanted


def _shape_of(rejection: PodRejection, node: Node | None) -> Placeholders:
    """Without what ties the pod to one node, or to one hold."""
    needs = rejection.constraints
    labels = dict(needs.node_selector)
    for term in needs.affinity[:1]:
        labels |= {each.key: each.values[0] for each in term if each.operator == "In" and each.values}
    return Placeholders(
        name="",
        replicas=0,
        requests=tuple(sorted(each for each in rejection.requests.items() if each[0] != "pods" and each[1])),
        node_selector=tuple(sorted(each for each in labels.items() if each[0] not in (HOSTNAME, NODE_NAME))),
        tolerations=_tolerations(needs.tolerations, node.taints if node else ()),
    )


def _tolerations(own: tuple[Toleration, ...], taints: tuple[Taint, ...]) -> tuple[Toleration, ...]:
    """One for any taint would let the placeholder onto the full node, so it gives way to that node's own."""
    named = [each for each in own if each.key]
    named += [Toleration(taint.key) for taint in taints if any(not t.key and t.tolerates(taint) for t in own)]
    return tuple(dict.fromkeys(each for each in named if each.key not in OWN_TAINTS))
