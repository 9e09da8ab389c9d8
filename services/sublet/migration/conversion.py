"""Puts a policy together, and accounts for every object that it was given."""

from collections.abc import Mapping, Sequence
from typing import Any

from sublet.migration.documents import Conversion, ImportOptions, document
from sublet.migration.keda.pools import add_pools, why_not_a_pool
from sublet.migration.kueue.tenants import add_tenants, has_quotas, why_not_a_tenant
from sublet.migration.manifest import Manifest, Manifests, Remark


def convert(documents: Sequence[Mapping[str, Any]], options: ImportOptions) -> Conversion:
    given = [Manifest(position, value, options.namespace) for position, value in enumerate(documents)]
    manifests, result = Manifests(given), Conversion()
    add_pools(result, manifests, options, reserve=options.grid_spec is None or has_quotas(manifests))
    flavors = add_tenants(result, manifests, options)
    if result.policy and options.grid_spec is not None:
        spec = {**options.grid_spec, **({"flavors": flavors} if flavors else {})}
        result.policy.insert(0, document("Grid", options.grid, spec))
    for each in given:
        if each not in result.carried_over:
            if reason := _why_left_out(each, manifests):
                result.left_out.append(Remark(each, (), reason))
            else:
                result.others.append(each)
    result.differences = list(dict.fromkeys(result.differences))
    return result


def _why_left_out(manifest: Manifest, manifests: Manifests) -> str | None:
    if not manifest.kind or not manifest.at("apiVersion"):
        return "This document lacks an apiVersion or a kind. Add them if it is meant to be an object."
    reason = why_not_a_tenant(manifest) or why_not_a_pool(manifest)
    if reason and manifests.find(manifest.kind, manifest.namespace, manifest.name) is not manifest:
        return "A later object has the same name, and replaces this one. Remove one of them."
    return reason
