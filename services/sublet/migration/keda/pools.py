"""Makes a Pool of each ScaledObject that can be carried over, and the Tenants that own those Pools."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from unicodedata import normalize

from sublet.api.validation import closest, did_you_mean
from sublet.migration.documents import Conversion, ImportOptions, document, quantity
from sublet.migration.keda.scaled_object import ImportedPool, pool_of
from sublet.migration.manifest import Manifest, Manifests, NotConvertibleError, Remark, fields_of

_KEDA = "keda.sh"
_SCALED_JOB = (
    "A ScaledJob is not carried over. Keep KEDA for it, run its workers as a Deployment, "
    "or use a Pool with templateRef and Sublet's own queue."
)


def add_pools(result: Conversion, manifests: Manifests, options: ImportOptions, *, reserve: bool) -> None:
    """With `reserve`, the grid has tenants that reclaim, so each of these reserves its pools' peak."""
    scaled = manifests.of_kind(_KEDA, "ScaledObject")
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
            peak = _peak(pool, manifests) if reserve else Counter()
        except NotConvertibleError as error:
            result.left_out += _with_their_effect(each, error.remarks)
            continue
        pools.append(pool)
        reserved.setdefault(tenant, Counter()).update(peak)
        result.differences += pool.remarks
        result.secrets += pool.secrets

    result.policy += (_tenant(name, options.grid, peak, pools) for name, peak in reserved.items())
    result.policy += (pool.document for pool in pools)
    result.carried_over.update(scaled, (used for pool in pools for used in pool.used if used.group == _KEDA))


def _target(scaled: Manifest) -> tuple[str, str, str]:
    kind, name = (scaled.at("spec", "scaleTargetRef", key) for key in ("kind", "name"))
    return scaled.namespace, str(kind or "Deployment"), str(name)


def _with_their_effect(scaled: Manifest, obstacles: Sequence[Remark]) -> Iterator[Remark]:
    yield Remark(scaled, (), "It has no Pool, so do not delete it yet.")
    yield from obstacles


def why_not_a_pool(manifest: Manifest) -> str | None:
    """Why nothing stands for this object, if it is KEDA's or scales a Deployment."""
    if manifest.kind == "HorizontalPodAutoscaler":
        return "An HPA is not carried over. If it scales a Pool's Deployment, it must go before the move."
    if manifest.kind != "ScaledObject" and not manifest.group.endswith(_KEDA):
        return None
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
            peak[resource] += amounts.thousandths(resource) * spec["maxReplicas"]
    if "cpu" not in peak:
        raise pod.refusal("containers", "Request some cpu, so that the Tenant can reserve it.")
    return peak


def _tenant(name: str, grid: str, peak: Counter[str], pools: list[ImportedPool]) -> dict[str, Any]:
    """Only a tenant with a reservation evicts, and only from one that borrows. So it is safe for all the
    tenants of a new grid to reserve nothing, and for one that joins a grid to borrow nothing."""
    namespaces = {pool.origin.namespace for pool in pools if pool.document["spec"]["tenant"] == name}
    spec: dict[str, Any] = {"grid": grid, "namespaces": sorted(namespaces)}
    if peak:
        spec["reserved"] = {resource: quantity(amount) for resource, amount in peak.items()}
        spec["borrowLimit"] = dict.fromkeys(peak, 0)
    return document("Tenant", name, spec)
