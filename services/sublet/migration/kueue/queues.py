"""Reads a ClusterQueue or a Cohort, and remarks on each setting that Sublet handles differently."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from sublet.api.policy import Amounts
from sublet.migration.manifest import Fields, Manifest, Remark, fields_of

_NAMESPACE_LABEL = "kubernetes.io/metadata.name"
_LEAST_WEIGHT, _GREATEST_WEIGHT = 0.001, 1e6
_AMOUNTS = TypeAdapter(Amounts)
_NO_CHECKS = "Sublet has no admission checks. For a node autoscaler, make the Grid elastic."


class FlavorQuota(NamedTuple):
    """The quota of one resource in one flavor, in thousandths."""

    flavor: Fields
    resource: str
    nominal: int
    borrowing_limit: int | None
    lending_limit: int | None

    @property
    def flavor_name(self) -> str:
        return self.flavor.object_name("name")


@dataclass(eq=False)
class QuotaNode:
    """A ClusterQueue or a Cohort. Kueue assumes a Cohort that is only named, and that one has no `origin`."""

    name: str
    is_cohort: bool
    origin: Manifest | None = None
    parent: str = ""
    quotas: list[FlavorQuota] = field(default_factory=list)
    weight: float = 1
    namespaces: list[str] | None = None
    """Those that its selector names, if it selects by name alone."""
    is_stopped: bool = False


def read_node(manifest: Manifest, remarks: list[Remark]) -> QuotaNode:
    root = fields_of(manifest, remarks)
    root.skip("apiVersion", "kind", "status")
    metadata, spec = root.part("metadata"), root.part("spec")
    metadata.skip(*metadata)
    node = QuotaNode(metadata.object_name("name"), manifest.kind == "Cohort", manifest)
    # Each of these fields was renamed between two versions of Kueue's API.
    parents = filter(spec.has, ("parentName", "parent") if node.is_cohort else ("cohortName", "cohort"))
    node.parent = next(map(spec.object_name, parents), "")
    node.quotas = [quota for group in spec.parts("resourceGroups") for quota in _quotas(group)]
    node.weight = _weight(spec.part("fairSharing"))
    if not node.is_cohort:
        node.namespaces = _namespaces(spec)
        _remark_on_preemption(spec.part("preemption"), in_cohort=bool(node.parent))
        _remark_on_admission(spec)
        node.is_stopped = spec.text("stopPolicy", "None") != "None"
    root.remark_on_the_rest()
    return node


def _quotas(group: Fields) -> list[FlavorQuota]:
    group.skip("coveredResources")
    quotas = []
    for flavor in group.parts("flavors"):
        flavor.object_name("name")
        for each in flavor.parts("resources"):
            try:
                _AMOUNTS.validate_python({(resource := each.required("name")): 0})
            except ValidationError:
                raise each.refusal("name", "Sublet counts only resources that a pod can request.") from None
            borrowing, lending = (
                each.thousandths(key) if each.has(key) else None for key in ("borrowingLimit", "lendingLimit")
            )
            quotas.append(FlavorQuota(flavor, resource, each.thousandths("nominalQuota"), borrowing, lending))
    return quotas


def _weight(sharing: Fields) -> float:
    written = sharing.thousandths("weight") / 1000 if sharing.has("weight") else 1
    if (weight := min(max(written, _LEAST_WEIGHT), _GREATEST_WEIGHT)) != written:
        sharing.remark("weight", f"The nearest weight that Sublet allows is {weight:.15g}.")
    return weight


def _namespaces(spec: Fields) -> list[str] | None:
    selector = spec.part("namespaceSelector")
    labels, expressions = selector.part("matchLabels"), selector.parts("matchExpressions")
    labels.skip(*labels)
    terms = [(key, "In", [labels.text(key)]) for key in labels]
    terms += [(each.text("key"), each.text("operator"), each.texts("values")) for each in expressions]
    if terms and all((key, operator) == (_NAMESPACE_LABEL, "In") for key, operator, _ in terms):
        return sorted(set.intersection(*(set(names) for *_, names in terms)))
    advice = (
        "A Tenant lists its namespaces by name, and gets those of its LocalQueues. Check spec.namespaces."
    )
    spec.remark("namespaceSelector", advice)
    return None


def _remark_on_preemption(preemption: Fields, *, in_cohort: bool) -> None:
    if preemption.text("reclaimWithinCohort", "Never") != "Any" and in_cohort:
        advice = "A Tenant always takes its reservation back, from work of any priority, after a notice."
        preemption.remark("reclaimWithinCohort", advice)
    if preemption.text("withinClusterQueue", "Never") != "Never":
        advice = "Priority decides what starts next in a Tenant, and evicts nothing."
        preemption.remark("withinClusterQueue", advice)
    borrowing = preemption.part("borrowWithinCohort")
    borrowing.skip("maxPriorityThreshold")
    if borrowing.text("policy", "Never") != "Never":
        borrowing.remark("policy", "A borrower evicts nobody. It gets its share as other work finishes.")


def _remark_on_admission(spec: Fields) -> None:
    if spec.text("queueingStrategy") == "StrictFIFO":
        spec.remark("queueingStrategy", "Work that cannot start does not hold up the Tenant's other work.")
    if spec.text("stopPolicy", "None") != "None":
        spec.remark("stopPolicy", "A Tenant cannot be stopped. The Pools of its LocalQueues are paused.")
    fungibility = spec.part("flavorFungibility")
    fungibility.skip(*fungibility)
    if fungibility.text("whenCanBorrow") in ("Borrow", "MayStopSearch") and _has_a_choice(spec):
        advice = "A Tenant uses its own reservation in any flavor before it borrows in the first."
        fungibility.remark("whenCanBorrow", advice)
    spec.remark_if_set("admissionChecks", _NO_CHECKS)
    spec.remark_if_set("admissionChecksStrategy", _NO_CHECKS)
    spec.remark_if_set("admissionScope", "Pools of one priority always take turns by their recent use.")


def _has_a_choice(spec: Fields) -> bool:
    groups = spec.manifest.at("spec", "resourceGroups") or ()
    return any(len((group or {}).get("flavors") or ()) > 1 for group in groups)
