"""Finds the Pools whose selectors are valid, but can never get a pod."""

from collections.abc import Iterator
from itertools import combinations

from sublet.api.policy import Policy, Pool
from sublet.api.policy.selectors import PodSelector


def shadowed_pools(policy: Policy) -> Iterator[tuple[Pool, str]]:
    """Yield each such Pool, with a sentence that says why."""
    for pools in policy.selector_pools_in.values():
        selectors = [(pool, pool.spec.selector) for pool in pools if pool.spec.selector]
        for pool, selector in selectors:
            if labels_matching(selector) is None:
                yield pool, "Its selector contradicts itself, so it matches no pod."
        for (first, wide), (second, narrow) in combinations(selectors, 2):
            if all(values <= _allowed(wide, key, narrow) for key, values in _choices(narrow, wide).items()):
                yield second, f"Pool {first.name} comes first by name, and has every pod that it selects."


def labels_matching(selector: PodSelector) -> dict[str, str] | None:
    """Return the labels of some pod that the selector matches, if there can be one."""
    choices = _choices(selector, selector)
    if not all(choices.values()):
        return None
    return {key: min(map(str, values)) for key, values in choices.items() if None not in values}


def _choices(selector: PodSelector, other: PodSelector) -> dict[str, set[str | None]]:
    """For each key that either selector names, the values that the first one allows."""
    keys = {
        key for it in (selector, other) for key in (*it.match_labels, *(e.key for e in it.match_expressions))
    }
    return {key: _allowed(selector, key, other) for key in keys}


def _allowed(selector: PodSelector, key: str, other: PodSelector) -> set[str | None]:
    """`None` stands for a missing label, and one made-up value for all those that neither selector names."""
    both = (selector, other)
    named = {value for it in both for each in it.match_expressions for value in each.values}
    named.update(value for it in both for value in it.match_labels.values())
    unnamed = next(value for n in range(len(named) + 1) if (value := f"any{n}") not in named)
    requirements = [each for each in selector.match_expressions if each.key == key]
    return {
        value
        for value in (None, unnamed, *named)
        if selector.match_labels.get(key, value) == value
        and all(each.holds_for({} if value is None else {key: value}) for each in requirements)
    }
