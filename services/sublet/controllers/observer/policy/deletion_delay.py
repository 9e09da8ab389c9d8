"""Keeps a deleted Grid, Tenant or Pool in force for a few seconds, in case it is about to be recreated.

`kubectl replace --force` and some GitOps tools delete an object and create it again. With the delay no other
controller sees a gap, so task leases, holds, notices and seniority all survive.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from sublet.api.policy import Grid, Policy, Pool, Tenant
from sublet.api.policy.conflicts import conflicts_in
from sublet.controllers.framework.messages.observer import ValidationResult
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.observer.policy.blame import key_of_object
from sublet.controllers.observer.policy.validator import policy_of

DELETION_DELAY_S = 15
_Objects = dict[str, Grid | Tenant | Pool]


@dataclass(frozen=True, slots=True)
class DeletedObject:
    policy: Policy
    """A policy that holds only the deleted object."""
    validation: Annotated[ValidationResult | None, stored_as("verdict")]
    until: float


class DeletionDelay:
    def __init__(self, store: Store) -> None:
        self._deleted = store.table("lingering", DeletedObject)
        self._in_force: _Objects | None = None
        self._validations: dict[str, ValidationResult] = {}

    def next_due(self) -> float:
        return min((each.until for each in self._deleted.values()), default=math.inf)

    def apply(
        self, written: Policy, validations: dict[str, ValidationResult], time: float, watermark: float
    ) -> tuple[Policy, dict[str, ValidationResult]]:
        """Add the recently deleted objects to the policy, except those that conflict with it."""
        present = _objects_in(written)
        before = present if self._in_force is None else self._in_force
        for key in before.keys() - present.keys() - self._deleted.keys():
            until = time + DELETION_DELAY_S
            self._deleted[key] = DeletedObject(policy_of([before[key]]), self._validations.get(key), until)
        # A tenant that gains a pool has replaced the deleted one, and its tasks should move at once.
        replacing = {
            each.spec.tenant
            for key, each in present.items()
            if isinstance(each, Pool) and (key not in before or _tenant_of(before[key]) != each.spec.tenant)
        }
        waiting: _Objects = {}
        for key in sorted(self._deleted, key=lambda key: (key.startswith("Pool/"), key)):
            [each] = _objects_in(self._deleted[key].policy).values()
            is_over = key in present or self._deleted[key].until <= watermark or _tenant_of(each) in replacing
            # When the policy is in the cluster, the actuator needs a validation for every object in force.
            is_over |= bool(validations) and self._deleted[key].validation is None
            if not is_over:
                waiting[key] = each
        # A department comes before its children, which cannot stay without it.
        tenants = policy_of(list(waiting.values())).top_down
        grids = [each for each in waiting.values() if isinstance(each, Grid)]
        pools = [each for each in waiting.values() if isinstance(each, Pool)]
        policy = _widened(written, [*grids, *tenants, *pools])
        self._in_force = _objects_in(policy)
        keep_only(waiting.keys() & self._in_force.keys(), self._deleted)
        kept = {key: each.validation for key, each in self._deleted.items() if each.validation}
        # A deleted department is present while a tenant names it.
        kept |= {key: each for key, each in self._validations.items() if key in present}
        self._validations = kept | validations
        return policy, self._validations


def _widened(policy: Policy, objects: list[Grid | Tenant | Pool]) -> Policy:
    """Add the objects in order, except those that conflict. A check is costly, so try many at once."""
    if not objects:
        return policy
    wider = policy_of([*_objects_in(policy).values(), *policy.headrooms, *objects])
    if not any(conflicts_in(wider)):
        return wider
    half = len(objects) // 2
    return _widened(_widened(policy, objects[:half]), objects[half:]) if half else policy


def _tenant_of(each: Grid | Tenant | Pool) -> str | None:
    return each.spec.tenant if isinstance(each, Pool) else None


def _objects_in(policy: Policy) -> _Objects:
    objects: tuple[Grid | Tenant | Pool, ...] = (*policy.grids, *policy.tenants, *policy.pools)
    return {key_of_object(each): each for each in objects}
