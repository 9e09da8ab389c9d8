"""Turns the ResourceFlavors that quotas name into a Grid's flavors.

In Kueue a node can have a flavor for each resource, and a flavor without labels stands for any node. In
Sublet a node has one flavor, and an amount without one stands for any node.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from pydantic import ValidationError

from sublet.api.policy import GridSpec
from sublet.api.policy.flavors import in_flavor
from sublet.migration.kueue.queues import FlavorQuota
from sublet.migration.manifest import KUEUE, Manifest, Manifests, NotConvertibleError, Remark, fields_of

_Labels = frozenset[tuple[str, str]]


class ImportedFlavors:
    def __init__(self, quotas: Sequence[FlavorQuota], manifests: Manifests, remarks: list[Remark]) -> None:
        self._remarks = remarks
        self._labels: dict[str, _Labels] = {}
        self._first_with: dict[_Labels, Manifest] = {}
        self._flavors_of: defaultdict[str, set[_Labels]] = defaultdict(set)
        """By resource."""
        known = {each.name: each for each in manifests.of_kind(KUEUE, "ResourceFlavor")}
        for quota in quotas:
            if (name := quota.flavor_name) not in known:
                raise quota.flavor.refusal("name", f"Add the ResourceFlavor {name} to the files.")
            if name not in self._labels:
                self._read(known[name])
            self._flavors_of[quota.resource].add(self._labels[name])
        self.used = [known[name] for name in self._labels]
        # A node has the first flavor that selects it, so the more particular ones must come first.
        self._needed = sorted(filter(self._is_needed, self._first_with), key=len, reverse=True)
        self._remark_on_overlaps()

    def amount_name(self, quota: FlavorQuota) -> str:
        if self._is_plain(quota.resource):
            return quota.resource
        return in_flavor(quota.resource, self._first_with[self._labels[quota.flavor_name]].name)

    def for_the_grid(self) -> list[dict[str, Any]]:
        flavors: list[dict[str, Any]] = []
        for labels in self._needed:
            manifest = self._first_with[labels]
            flavors.append({"name": manifest.name, "nodeSelector": dict(sorted(labels))})
            try:
                GridSpec.model_validate({"flavors": flavors})
            except ValidationError as error:
                advice = f"A Grid cannot have this flavor. {error.errors()[0]['msg']}."
                raise NotConvertibleError(Remark(manifest, (), advice)) from None
        return flavors

    def _is_plain(self, resource: str) -> bool:
        return not any(self._flavors_of[resource])

    def _is_needed(self, labels: _Labels) -> bool:
        return any(labels in used and not self._is_plain(name) for name, used in self._flavors_of.items())

    def _read(self, manifest: Manifest) -> None:
        root = fields_of(manifest, self._remarks)
        root.skip("apiVersion", "kind", "metadata", "status")
        spec = root.part("spec")
        written = spec.part("nodeLabels")
        labels = self._labels[manifest.name] = frozenset((key, written.text(key)) for key in written)
        if (first := self._first_with.setdefault(labels, manifest)) is not manifest:
            spec.remark("nodeLabels", f"It selects the same nodes as {first.name}, so their quotas add up.")
        spec.remark_if_set("tolerations", "Sublet adds no toleration. Put these in the pod templates.")
        spec.remark_if_set("nodeTaints", "Sublet reads the nodes' real taints. Taint the nodes themselves.")
        spec.remark_if_set("topologyName", "Sublet places by nodes, and knows no racks or blocks.")
        root.remark_on_the_rest()

    def _remark_on_overlaps(self) -> None:
        """Flavors of one resource are alternatives. Those of different resources may be on one node."""
        for first, second in combinations(filter(None, self._needed), 2):
            are_alternatives = any({first, second} <= used for used in self._flavors_of.values())
            if not are_alternatives and len(dict(first | second)) == len(first | second):
                name = self._first_with[first].name
                advice = f"A node has one flavor, so one that also has the labels of {name} counts as {name}."
                self._remarks.append(Remark(self._first_with[second], ("spec", "nodeLabels"), advice))
