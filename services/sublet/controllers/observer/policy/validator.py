"""Builds a valid policy from the custom resources. After an invalid change, the last good version stays."""

from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from pydantic import ValidationError

from sublet.api.policy import API_VERSION, AnyObject, Conflict, Grid, Headroom, Policy, Pool, Tenant
from sublet.api.policy.conflicts import conflicts_in
from sublet.api.policy.overbooking import overbooked_by_schedules
from sublet.api.validation import field_errors
from sublet.controllers.framework.cluster import PolicyObject
from sublet.controllers.framework.messages.observer import ValidationResult, object_key
from sublet.controllers.framework.replication import apply_delta
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.observer.policy.bindings import Bindings
from sublet.controllers.observer.policy.blame import Objects, back_out, key_of_object

_MODELS: dict[str, type[AnyObject]] = {"Grid": Grid, "Tenant": Tenant, "Pool": Pool, "Headroom": Headroom}
_IN_SYSTEM_NAMESPACE = (
    "metadata.namespace: {} is a system namespace, in which Sublet changes nothing. "
    "Move the Pool and its workers to another."
)
_DELETED_PARENT = (
    "spec.parent: Tenant {} was deleted, and stays in force only until no Tenant names it. "
    "Create it again, or name another parent."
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
        deleted = {key for key in self._in_force if key not in resources and key.startswith("Tenant/")}
        last_good |= {key: _parse(self._in_force[key]) for key in sorted(deleted)}
        changed: Objects = {}
        faults: dict[str, str] = {}
        for key in sorted(resources):
            if resources[key].in_system_namespace:
                faults[key] = _IN_SYSTEM_NAMESPACE.format(resources[key].namespace)
                last_good.pop(key, None)
                continue
            try:
                latest = _parse(manifest := _manifest(resources[key]))
                if fault := _deleted_parent(latest, deleted):
                    faults[key] = fault
                elif latest != last_good.get(key):
                    changed[key] = latest
            except ValidationError as error:
                errors = field_errors(error, _MODELS[manifest["kind"]], manifest)
                faults[key] = " ".join(each.message for each in errors)
        self._bindings.restore(resources.values())
        while conflicts := self._conflicts(
            policy := _overlaid(last_good, changed, resources), resources, time
        ):
            faults = back_out(conflicts, policy, last_good, changed) | faults
        keep_only(last_good.keys() - (deleted - set(map(key_of_object, policy.tenants))), self._in_force)
        self._in_force.update((key, _manifest(resources[key])) for key in changed)
        self._bindings.record(policy, time)
        validations = {key: self._validation(r, faults.get(key), policy) for key, r in resources.items()}
        return policy, validations

    def _conflicts(self, policy: Policy, resources: dict[str, PolicyObject], time: float) -> list[Conflict]:
        def lead_s(pool: Pool) -> float:
            key, tenant = key_of_object(pool), resources.get(object_key("Tenant", "", pool.spec.tenant))
            return (
                0
                if key in self._in_force or tenant is None
                else tenant.created_at - resources[key].created_at
            )

        conflicts = [*conflicts_in(policy), *self._bindings.conflicts(policy, lead_s, time)]
        return conflicts or list(overbooked_by_schedules(policy, time))

    def _validation(self, resource: PolicyObject, fault: str | None, policy: Policy) -> ValidationResult:
        in_force = object_key(resource.kind, resource.namespace, resource.name) in self._in_force
        validation = ValidationResult(resource.uid, resource.generation, fault, in_force)
        if resource.kind != "Tenant":
            return validation
        tenant = policy.tenant_named.get(resource.name)
        override = tenant.spec.override if tenant else None
        return replace(validation, namespaces=self._bindings.namespaces_of(resource.name), override=override)


def _overlaid(last_good: Objects, changed: Objects, present: Container[str]) -> Policy:
    """Changed objects come last, so that when two objects conflict, the changed one is blamed.

    A department that is no longer `present` stays for as long as a tenant names it.
    """
    objects = [each for key, each in last_good.items() if key in present and key not in changed]
    deleted = {each.name: each for key, each in last_good.items() if key not in present}
    kept: list[AnyObject] = []
    for each in chain(objects, changed.values(), kept):
        if isinstance(each, Tenant) and each.spec.parent in deleted:
            kept.append(deleted.pop(each.spec.parent))
    return policy_of([*kept, *objects, *changed.values()])


def _deleted_parent(tenant: AnyObject, deleted: Container[str]) -> str | None:
    if isinstance(tenant, Tenant) and object_key("Tenant", "", tenant.spec.parent or "") in deleted:
        return _DELETED_PARENT.format(tenant.spec.parent)
    return None


def policy_of(objects: list[AnyObject]) -> Policy:
    return Policy(
        grids=tuple(sorted((each for each in objects if isinstance(each, Grid)), key=lambda grid: grid.name)),
        tenants=tuple(each for each in objects if isinstance(each, Tenant)),
        pools=tuple(each for each in objects if isinstance(each, Pool)),
        headrooms=tuple(each for each in objects if isinstance(each, Headroom)),
    )


def _manifest(resource: PolicyObject) -> dict[str, Any]:
    metadata = {"name": resource.name, "namespace": resource.namespace or "default"}
    return {"apiVersion": API_VERSION, "kind": resource.kind, "metadata": metadata, "spec": resource.spec}


def _parse(manifest: dict[str, Any]) -> AnyObject:
    return _MODELS[manifest["kind"]].model_validate(manifest)
