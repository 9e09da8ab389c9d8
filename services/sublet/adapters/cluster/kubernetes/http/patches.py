"""Builds JSON patches of labels and annotations, for the actuator and the webhook."""

from collections.abc import Mapping
from typing import Literal

from sublet.adapters.cluster.kubernetes.http.connection import Json

MetadataField = Literal["labels", "annotations"]


def setting_metadata(item: Json, field: MetadataField, values: Mapping[str, str]) -> list[Json]:
    """Adds these labels or annotations, and leaves the object's others as they are."""
    if values and not item["metadata"].get(field):
        return [{"op": "add", "path": f"/metadata/{field}", "value": dict(values)}]
    return [{"op": "add", "path": pointer_to(field, key), "value": value} for key, value in values.items()]


def pointer_to(field: MetadataField, key: str) -> str:
    return f"/metadata/{field}/{key.replace('/', '~1')}"
