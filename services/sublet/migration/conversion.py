"""Puts a policy together from KEDA's objects, and accounts for every object that it was given."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from sublet.api.policy import API_VERSION
from sublet.api.units import parse_quantity
from sublet.api.validation import closest, did_you_mean
from sublet.migration.manifest import Manifest, Manifests, NotConvertibleError, Remark, fields_of
from sublet.migration.scaled_object import ImportedPool, pool_of
from sublet.migration.secrets import SecretPlan

_KEDA = "keda.sh"
_SCALED_JOB = (
    "A ScaledJob is not carried over. Keep KEDA for it, run its workers as a Deployment, "
    "or use a Pool with templateRef and Sublet's own queue."
)


@dataclass(frozen=True)
class ImportOptions:
    namespace: str = "default"
    """The namespace of objects that name none."""
    tenant: str | None = None
    """One Tenant for all Pools. Without it, each namespace is a Tenant."""
    grid: str = "main"
    grid_spec: Mapping[str, Any] | None = field(default_factory=dict)
    """None if the Grid exists already, and so may have tenants that reclaim what others borrow."""


@dataclass
class Conversion:
    policy: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[Remark] = field(default_factory=list)
    """Why an object has nothing in the policy that stands for it."""
    differences: list[Remark] = field(default_factory=list)
    secrets: list[SecretPlan] = field(default_factory=list)
    others: list[Manifest] = field(default_factory=list)
    """The objects that have nothing to do with scaling."""


def convert(documents: Sequence[Mapping[str, Any]], options: ImportOptions) -> Conversion:
    given = [Manifest(position, value, options.namespace) for position, value in enumerate(documents)]
    manifests = Manifests(given)
    scaled = [
        each
        for each in given
        if (each.group, each.kind) == (_KEDA, "ScaledObject")
        and manifests.find(each.kind, each.namespace, each.name) is each
    ]
    result = Conversion()
    pools: list[ImportedPool] = []
    reserved: dict[str, Counter[str]] = {}
    names = Counter(each.name for each in scaled)
    targets = Counter(map(_target, scaled))
    for each in scaled:
        tenant = options.tenant or each.namespace
        # The pools of one tenant need different names, even in different namespaces.
        name = f"{each.namespace}-{each.name}" if options.tenant and names[each.name] > 1 else each.name
        try:
            pool = pool_of(each, manifests, name, tenant)
            if targets[_target(each)] > 1:
                advice = "Another ScaledObject has the same target. Merge their triggers, and import again."
                raise NotConvertibleError(Remark(each, ("spec", "scaleTargetRef"), advice))
            peak = _peak(pool, manifests) if options.grid_spec is None else Counter()
        except NotConvertibleError as error:
            result.left_out += _with_their_effect(each, error.remarks)
            continue
        pools.append(pool)
        reserved.setdefault(tenant, Counter()).update(peak)
        result.differences += pool.remarks
        result.secrets += pool.secrets

    if pools and options.grid_spec is not None:
        result.policy.append(_object("Grid", options.grid, dict(options.grid_spec)))
    result.policy += (_tenant(name, options.grid, peak, pools) for name, peak in reserved.items())
    result.policy += (pool.document for pool in pools)
    accounted_for = {*scaled, *(used for pool in pools for used in pool.used if used.group == _KEDA)}
    for each in given:
        if each not in accounted_for:
            if reason := _why_left_out(each, manifests):
                result.left_out.append(Remark(each, (), reason))
            else:
                result.others.append(each)
    result.differences = list(dict.fromkeys(result.differences))
    return result


def _target(scaled: Manifest) -> tuple[str, str, str]:
    kind, name = (scaled.at("spec", "scaleTargetRef", key) for key in ("kind", "name"))
    return scaled.namespace, str(kind or "Deployment"), str(name)


def _with_their_effect(scaled: Manifest, obstacles: Sequence[Remark]) -> Iterator[Remark]:
    yield Remark(scaled, (), "It has no Pool, so do not delete it yet.")
    yield from obstacles


def _why_left_out(manifest: Manifest, manifests: Manifests) -> str | None:
    if manifest.group.endswith("kueue.x-k8s.io"):
        return "Kueue's objects are not carried over. Write a Grid, Tenants and Pools for them by hand."
    if not manifest.kind or not manifest.at("apiVersion"):
        return "This document lacks an apiVersion or a kind. Add them if it is meant to be an object."
    if manifest.kind == "HorizontalPodAutoscaler":
        return "An HPA is not carried over. If it scales a Pool's Deployment, it must go before the move."
    if manifest.kind != "ScaledObject" and not manifest.group.endswith(_KEDA):
        return None
    if manifests.find(manifest.kind, manifest.namespace, manifest.name) is not manifest:
        return "A later object has the same name, and replaces this one. Remove one of them."
    if manifest.kind == "ScaledObject":
        return f"The importer reads only the apiVersion {_KEDA}/v1alpha1. Convert it to that first."
    if manifest.kind == "ScaledJob":
        return _SCALED_JOB
    if manifest.kind.endswith("TriggerAuthentication"):
        return "No Pool uses it. Keep it for as long as KEDA does."
    if meant := closest(normalize("NFKC", manifest.kind), ("ScaledObject", "TriggerAuthentication"), 0.9):
        return f"KEDA has no such kind.{did_you_mean(meant)}"
    return "Sublet has nothing like this kind. Keep KEDA for it."


def _peak(pool: ImportedPool, manifests: Manifests) -> Counter[str]:
    """At least what the pool's pods request at its maximum, in thousandths."""
    spec = pool.document["spec"]
    if not (deployment := manifests.find("Deployment", pool.origin.namespace, spec["targetRef"]["name"])):
        advice = "Add the Deployment to the files, so that its Tenant can reserve what it needs."
        raise NotConvertibleError(Remark(pool.origin, ("spec", "scaleTargetRef"), advice))
    pod = fields_of(deployment, []).part("spec").part("template").part("spec")
    peak: Counter[str] = Counter()
    for container in (*pod.parts("containers"), *pod.parts("initContainers")):
        requests, limits = (container.part("resources").part(key) for key in ("requests", "limits"))
        for resource in dict.fromkeys([*requests, *limits]):
            amounts = requests if requests.has(resource) else limits
            try:
                peak[resource] += round(parse_quantity(amounts.text(resource)) * 1000) * spec["maxReplicas"]
            except ValueError:
                raise amounts.refusal(resource, "This should be a quantity, such as 500m or 4Gi.") from None
    if "cpu" not in peak:
        raise pod.refusal("containers", "Request some cpu, so that the Tenant can reserve it.")
    return peak


def _tenant(name: str, grid: str, peak: Counter[str], pools: list[ImportedPool]) -> dict[str, Any]:
    """Only a tenant with a reservation evicts, and only from one that borrows. So it is safe for all the
    tenants of a new grid to reserve nothing, and for one that joins a grid to borrow nothing."""
    namespaces = {pool.origin.namespace for pool in pools if pool.document["spec"]["tenant"] == name}
    spec: dict[str, Any] = {"grid": grid, "namespaces": sorted(namespaces)}
    if peak:
        spec["reserved"] = {resource: _quantity(amount) for resource, amount in peak.items()}
        spec["borrowLimit"] = dict.fromkeys(peak, 0)
    return _object("Tenant", name, spec)


def _quantity(thousandths: int) -> int | str:
    if thousandths % 1000:
        return f"{thousandths}m"
    whole = thousandths // 1000
    return f"{whole // 2**20}Mi" if whole and not whole % 2**20 else whole


def _object(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
