"""Joins each PersistentVolumeClaim with the node affinity of its PersistentVolume."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.constraints import read_terms
from sublet.controllers.framework.cluster import VolumeClaim
from sublet.controllers.framework.constraints import NodeTerms

_UNBOUND = VolumeClaim()


class Volume(NamedTuple):
    claim: str
    """The `namespace/name` of the claim that it is reserved for."""
    as_claim: VolumeClaim


def read_claim(claim: Json) -> str | None:
    """Return the name of the claim's volume, which is empty until the claim is bound.

    A claim that is being deleted counts as gone, since the scheduler gives it to no new pod.
    """
    if "deletionTimestamp" in claim["metadata"]:
        return None
    return claim["spec"].get("volumeName", "") if claim.get("status", {}).get("phase") == "Bound" else ""


def read_volume(volume: Json) -> Volume | None:
    spec = volume["spec"]
    if (claim := spec.get("claimRef")) is None:
        return None
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    return Volume(f"{claim.get('namespace')}/{claim.get('name')}", _bound_to(read_terms(terms)))


def join_claims(
    changed_claims: Mapping[str, str | None],
    changed_volumes: Mapping[str, Volume | None],
    claims: Mapping[str, str],
    volumes: Mapping[str, Volume],
) -> dict[str, VolumeClaim | None]:
    """Return the claims that changed, or whose volumes did. The two watches may report in either order."""
    keys = [*changed_claims, *(v.claim for v in changed_volumes.values() if v and v.claim in claims)]

    def joined(key: str) -> VolumeClaim | None:
        if key not in claims:
            return None
        return volume.as_claim if (volume := volumes.get(claims[key])) else _UNBOUND

    return {key: joined(key) for key in keys}


@lru_cache(1024)
def _bound_to(affinity: NodeTerms) -> VolumeClaim:
    """Cached, so that all volumes of one zone share one object."""
    return VolumeClaim(True, affinity)
