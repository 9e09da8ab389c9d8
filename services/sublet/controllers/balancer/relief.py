"""Finds the small pods whose eviction would make no difference to a hot node."""

from collections.abc import Iterable

from sublet.controllers.balancer.candidates import Candidate
from sublet.controllers.balancer.hosts import Host
from sublet.controllers.balancer.load import Load, minus, shares_of

SMALL_PERCENT = 2
"""A pod is small if it uses less than this much of the node's allocatable."""
NEGLIGIBLE_PERCENT = 5
"""On a node that stays hot whatever moves, small pods are not evicted for this much relief or less."""


def is_small(relief: Load, host: Host, over: Iterable[int]) -> bool:
    """Whether the pod is small in each of the amounts that are over their marks."""
    return all(100 * relief[at] < SMALL_PERCENT * host.reading.size[at] for at in over)


def needless(movable: Iterable[Candidate], load: Load, host: Host, over: list[int]) -> set[str]:
    """Returns the keys of the pods to spare. `movable` is in eviction order.

    As in the scheduler's preemption, victims are taken until the node is at its marks, and then those that
    were not needed are reprieved. Only small pods are, so that priority still decides among the others.
    """
    small, still_over = [], over
    for candidate in movable:
        if any(candidate.load[at] for at in still_over):
            if is_small(candidate.load, host, still_over):
                small.append(candidate)
            load = minus(load, candidate.load)
            if not (still_over := [at for at in over if load[at] > host.high[at]]):
                break
    size = host.reading.size
    slack = {at: host.high[at] - load[at] for at in over}
    slack |= {at: size[at] * NEGLIGIBLE_PERCENT // 100 for at in still_over}
    spared = set()
    # Among pods of one size, those of the highest priority are spared first.
    small.reverse()
    for candidate in sorted(small, key=lambda c: max(shares_of(c.load, size)[at] for at in over)):
        if all(candidate.load[at] <= slack[at] for at in over):
            slack = {at: slack[at] - candidate.load[at] for at in over}
            spared.add(candidate.key)
    return spared
