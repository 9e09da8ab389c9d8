"""Builds a valid policy from the custom resources. After an invalid change, the last good version stays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from sublet.api.policy import API_VERSION, AnyObject, Conflict, Grid, Headroom, Policy, Pool, Tenant
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.schedule import overbooked_in_a_year
from sublet.api.validation import dotted, field_errors
from sublet.controllers.framework.cluster import PolicyObject
from sublet.controllers.framework.messages.observer import ValidationResult, object_key
from sublet.controllers.framework.replication import apply_delta
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.observer.policy.bindings import Bindings

_Objects = dict[str, AnyObject]
_MODELS: dict[str, type[AnyObject]] = {"Grid": Grid, "Tenant": Tenant, "Pool": Pool, "Headroom": Headroom}
_IN_SYSTEM_NAMESPACE = (
    "metadata.namespace: {} is a system namespace, in which Sublet changes nothing. "
    "Move the Pool and its workers to another."
)


class PolicyValidator:
    def __init__(self, store: Store) -> None:
        self._in_force = store.table("policy", dict[str, Any])
        self._bindings = Bindings(store)
        self._resources: dict[str, PolicyObject] = {}

    def observe(self, changes: Mapping[str, PolicyObject | None], *, full: bool) -> None:
        if full:
            self._resources.clear()
        apply_delta(self._resources, changes)

    def validate(self, time: float) -> tuple[Policy, dict[str, ValidationResult]]:
        resources = {object_key(r.kind, r.namespace, r.name): r for r in self._resources.values()}
        last_good = {key: _parse(self._in_force[key]) for key in resources if key in self._in_force}
        changed: _Objects = {}
        faults: dict[str, str] = {}
        for key in sorted(resources):
            if resources[key].in_system_namespace:
                faults[key] = _IN_SYSTEM_NAMESPACE.format(resources[key].namespace)
                last_good.pop(key, None)
                continue
            try:
                if (latest := _parse(manifest := _manifest(resources[key]))) != last_good.get(key):
                    changed[key] = latest
            except ValidationError as error:
                errors = field_errors(error, _MODELS[manifest["kind"]], manifest)
                faults[key] = " ".join(each.message for each in errors)
        self._bindings.restore(resources.values())
        while conflicts := self._conflicts(policy := _overlaid(last_good, changed), resources, time):
            faults = _back_out(conflicts, last_good, changed) | faults
        keep_only(last_good, self._in_force)
        self._in_force.update((key, _manifest(resources[key])) for key in changed)
        self._bindings.record(policy, time)
        validations = {key: self._validation(r, faults.get(key), policy) for key, r in resources.items()}
        return policy, validations

    def _conflicts(self, policy: Policy, resources: dict[str, PolicyObject], time: float) -> list[Conflict]:
        def lead_s(pool: Pool) -> float:
            key, tenant = key_of_object(pool), resources[object_key("Tenant", "", pool.spec.tenant)]
            return 0 if key in self._in_force else tenant.created_at - resources[key].created_at

        conflicts = [*conflicts_in(policy), *self._bindings.conflicts(policy, lead_s, time)]
        return conflicts or list(overbooked_in_a_year(policy, time))

    def _validation(self, resource: PolicyObject, fault: str | None, policy: Policy) -> ValidationResult:
        in_force = object_key(resource.kind, resource.namespace, resource.name) in self._in_force
        validation = ValidationResult(resource.uid, resource.generation, fault, in_force)
        if resource.kind != "Tenant":
            return validation
        tenant = policy.tenant_named.get(resource.name)
        override = tenant.spec.override if tenant else None
        return replace(validation, namespaces=self._bindings.namespaces_of(resource.name), override=override)


def _back_out(conflicts: list[Conflict], last_good: _Objects, changed: _Objects) -> dict[str, str]:
    """Reject conflicting changes, and say why. Pools come last, as their conflicts may follow from others."""
    faults: dict[str, str] = {}
    grids = [key for key, each in changed.items() if isinstance(each, Grid)]
    first = [each for each in conflicts if not isinstance(each.culprit, Pool)] or conflicts
    for key, (culprit, field, message) in {key_of_object(each.culprit): each for each in first}.items():
        fault = f"{dotted(field)}: {message}."
        # A change to one Tenant can overbook another's schedule.
        tenants = [k for k, each in changed.items() if isinstance(each, Tenant) and field != ("spec", "grid")]
        if key in changed:
            del changed[key]
        elif isinstance(culprit, Tenant) and (suspects := grids or tenants):
            key, fault = suspects[-1], f"It does not suit Tenant {culprit.name}: {fault}"
            changed.pop(key, None)
        else:
            # An object that this one relied on was deleted, or now excludes it.
            del last_good[key]
        faults.setdefault(key, fault)
    return faults


def _overlaid(last_good: _Objects, changed: _Objects) -> Policy:
    """Changed objects come last, so that when two objects conflict, the changed one is blamed."""
    return policy_of([*(each for key, each in last_good.items() if key not in changed), *changed.values()])


def policy_of(objects: list[AnyObject]) -> Policy:
    return Policy(
        grids=tuple(sorted((each for each in objects if isinstance(each, Grid)), key=lambda grid: grid.name)),
        tenants=tuple(each for each in objects if isinstance(each, Tenant)),
        pools=tuple(each for each in objects if isinstance(each, Pool)),
        headrooms=tuple(each for each in objects if isinstance(each, Headroom)),
    )


def key_of_object(each: AnyObject) -> str:
    return object_key(each.kind, each.metadata.namespace, each.name)


def _manifest(resource: PolicyObject) -> dict[str, Any]:
    metadata = {"name": resource.name, "namespace": resource.namespace or "default"}
    return {"apiVersion": API_VERSION, "kind": resource.kind, "metadata": metadata, "spec": resource.spec}


def _parse(manifest: dict[str, Any]) -> AnyObject:
    return _MODELS[manifest["kind"]].model_validate(manifest)
