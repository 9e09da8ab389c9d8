"""Chooses which change to refuse for a conflict, so that what is in force stays in force."""

import math

from sublet.api.policy import AnyObject, Conflict, Grid, Policy, Pool, Tenant
from sublet.api.validation import dotted
from sublet.controllers.framework.messages.observer import object_key

Objects = dict[str, AnyObject]


def key_of_object(each: AnyObject) -> str:
    return object_key(each.kind, each.metadata.namespace, each.name)


def back_out(
    conflicts: list[Conflict], policy: Policy, last_good: Objects, changed: Objects
) -> dict[str, str]:
    """Reject conflicting changes, and say why. Pools come last, as their conflicts may follow from others."""
    faults: dict[str, str] = {}
    first = [each for each in conflicts if not isinstance(each.culprit, Pool)] or conflicts
    # A rival that is refused itself takes nothing from others, so their turn is in the next round.
    culprits = {key_of_object(each.culprit) for each in first}
    first = [each for each in first if not (each.rival and key_of_object(each.rival) in culprits)] or first
    for key, conflict in {key_of_object(each.culprit): each for each in first}.items():
        fault = f"{dotted(conflict.field)}: {conflict.message}."
        blamed = _blamed(conflict, policy, last_good, changed)
        if blamed is None:
            # An object that this one relied on was deleted, or now excludes it.
            del last_good[key]
        elif blamed != key:
            key, fault = blamed, f"It does not suit {conflict.culprit.kind} {conflict.culprit.name}: {fault}"
        faults.setdefault(key, fault)
    refused = [changed.pop(key) for key in faults if key in changed]
    # The new tenants below a refused one go in the same round, or a deep tree would take a round a level.
    missing = [each for each in refused if isinstance(each, Tenant) and key_of_object(each) not in last_good]
    for parent in missing:
        for child in policy.children_of.get(parent.name, ()):
            if changed.pop(key := key_of_object(child), None):
                faults[key] = f"spec.parent: Tenant {parent.name} is not in force."
                if key not in last_good:
                    missing.append(child)
    return faults


def _blamed(conflict: Conflict, policy: Policy, last_good: Objects, changed: Objects) -> str | None:
    culprit = conflict.culprit
    suspects = [key for key in map(key_of_object, (culprit, *conflict.others)) if key in changed]
    if suspects:
        # The owner of a limit comes last. If it has lowered the limit, the others may fit in the old one.
        last = suspects[-1]
        if _offers_less(last_good.get(last), changed[last], policy):
            return last
        return next((key for key in suspects if _asks_more(last_good.get(key), changed[key])), last)
    if conflict.others:
        # A department takes its whole subtree along to another grid.
        tenant = culprit.spec.tenant if isinstance(culprit, Pool) else culprit.name
        return next((key for key in map(key_of_object, policy.ancestors_of(tenant)) if key in changed), None)
    if isinstance(culprit, Tenant) and conflict.field == ("spec", "grid"):
        return next((key for key, each in reversed(changed.items()) if isinstance(each, Grid)), None)
    return None


def _offers_less(before: AnyObject | None, after: AnyObject, policy: Policy) -> bool:
    if isinstance(before, Grid) and isinstance(after, Grid):
        old, new = before.spec.capacity, after.spec.capacity
    elif isinstance(before, Tenant) and isinstance(after, Tenant) and after.name in policy.children_of:
        old, new = before.spec.outside_windows, after.spec.outside_windows
    else:
        return False
    return any(amount < old.get(name, math.inf) for name, amount in new.items())


def _asks_more(before: AnyObject | None, after: AnyObject) -> bool:
    """Whether a change adds or moves something, or raises a reservation."""
    if isinstance(before, Pool) and isinstance(after, Pool):
        return (before.spec.tenant, before.spec.flavors) != (after.spec.tenant, after.spec.flavors)
    if isinstance(before, Tenant) and isinstance(after, Tenant):
        old, new = before.spec, after.spec
        return (old.parent, old.grid, old.schedule) != (new.parent, new.grid, new.schedule) or any(
            amount > old.outside_windows.get(name, 0) for name, amount in new.outside_windows.items()
        )
    return before is None
