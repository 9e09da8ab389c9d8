"""Decides whether a worker is borrowed at one level of the tree, which is a team or a department.

Workers are grouped by which of the level's reserved resources they request. A worker is borrowed if its
group, together with the groups that come before it, passes the reservation in a resource that it requests.
Every other group comes before it unless it requests a strict subset of the same resources, but only as far
as that group fits in the reservation by itself.

The rules leave open which workers of a group that is too large are the ones that fit. So there are two
answers, and each check asks for the one that cannot accuse Sublet falsely.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from sublet.history.audit.quotas import Amounts

Workers = list[tuple[Counter[str], int]]
"""Sizes, each with a number of workers."""


def may_be_borrowed(size: Counter[str], held: Workers, readings: list[Amounts]) -> bool:
    """`held` is all that the level holds, including the worker of this `size`."""
    return any(_is_borrowed(size, held, reserved, _most_that_fits) for reserved in readings)


def is_surely_borrowed(size: Counter[str], held: Workers, readings: list[Amounts]) -> bool:
    return all(_is_borrowed(size, held, reserved, _least_that_fits) for reserved in readings)


def _is_borrowed(
    size: Counter[str], held: Workers, reserved: Amounts, fitting: Callable[[Workers, str, Amounts], int]
) -> bool:
    groups: defaultdict[frozenset[str], Workers] = defaultdict(list)
    for each, count in held:
        groups[_requested(each, reserved)].append((each, count))
    own = _requested(size, reserved)
    alike = groups[own]
    for name in own:
        ahead = (workers for group, workers in groups.items() if name in group and not group <= own)
        if _total(alike, name) + sum(fitting(each, name, reserved) for each in ahead) > reserved[name]:
            return True
    return not own


def _requested(size: Counter[str], names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if size.get(name))


def _total(workers: Workers, name: str) -> int:
    return sum(size[name] * count for size, count in workers)


def _most_that_fits(group: Workers, name: str, reserved: Amounts) -> int:
    """As if each reserved resource went to the workers that take the most of `name` with it."""
    bounds = (
        max(-(-reserved[other] * size[name] // size[other]) for size, _ in group)
        for other in _requested(group[0][0], reserved)
    )
    return min(_total(group, name), *bounds)


def _least_that_fits(group: Workers, name: str, reserved: Amounts) -> int:
    """As if every worker were the largest in what it needs, and the smallest in `name`."""
    counts = (
        reserved[other] // max(size[other] for size, _ in group)
        for other in _requested(group[0][0], reserved)
    )
    if all(_total(group, other) <= amount for other, amount in reserved.items()):
        return _total(group, name)
    return min(counts) * min(size[name] for size, _ in group)
