"""Finds the small pods whose eviction would make no difference to a hot node."""

from collections.abc import Iterable

from sublet.controllers.balancer.candidates import MoveCandidate
from sublet.controllers.balancer.load import Load, minus, shares_of
from sublet.controllers.balancer.snapshot import NodeUsage

SMALL_PERCENT = 2
"""A pod is small if it uses less than this much of the node's allocatable."""
NEGLIGIBLE_PERCENT = 5
"""If a node stays hot whatever moves, small pods stay too when together they use no more than this."""


def is_small(pod_load: Load, source: NodeUsage, over: Iterable[int]) -> bool:
    """Whether the pod is small in each of the amounts that are over their thresholds."""
    return all(100 * pod_load[index] < SMALL_PERCENT * source.reading.size[index] for index in over)


def reprieved(movable: Iterable[MoveCandidate], load: Load, source: NodeUsage, over: list[int]) -> set[str]:
    """Return the keys of the pods to spare. `movable` is in eviction order.

    As in the scheduler's preemption, victims are taken until the node is at its thresholds, and then those
    that were not needed are reprieved. Only small pods are reprieved, so that priority still decides among
    the others.
    """
    small = []
    still_over = over
    for candidate in movable:
        if any(candidate.load[index] for index in still_over):
            if is_small(candidate.load, source, still_over):
                small.append(candidate)
            load = minus(load, candidate.load)
            if not (still_over := [index for index in over if load[index] > source.high[index]]):
                break
    size = source.reading.size
    slack = {index: source.high[index] - load[index] for index in over}
    slack |= {index: size[index] * NEGLIGIBLE_PERCENT // 100 for index in still_over}
    spared = set()
    # Among pods of one size, those of the highest priority are spared first.
    small.reverse()
    for candidate in sorted(small, key=lambda c: max(shares_of(c.load, size)[index] for index in over)):
        if all(candidate.load[index] <= slack[index] for index in over):
            slack = {index: slack[index] - candidate.load[index] for index in over}
            spared.add(candidate.key)
    return spared
