"""Sublet's labels and annotation on a Namespace. They outlast its last Pool until its pods are let go."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import NAMESPACES_PATH, namespace_path
from sublet.adapters.cluster.kubernetes.names import GATED_BY, INSTALLATION, RELEASED, SELECTION
from sublet.adapters.cluster.kubernetes.namespaces.selection import NamespaceSelection


class NamespaceMark(NamedTuple):
    installation: str
    selection: NamespaceSelection
    gates: bool
    """Whether the API server sends the namespace's new pods to the webhook."""
    released: bool = False
    """Only `sublet release` sets this, and the webhook then gates nothing there."""


def read_mark(namespace: Json) -> NamespaceMark:
    """An annotation that someone has garbled selects no pod, until Sublet writes it again."""
    labels, selection = namespace["metadata"].get("labels", {}), NamespaceSelection()
    with suppress(KeyError, ValidationError):
        selection = NamespaceSelection.model_validate_json(namespace["metadata"]["annotations"][SELECTION])
    gates = labels.get(GATED_BY) == "webhook"
    return NamespaceMark(labels.get(INSTALLATION, ""), selection, gates, RELEASED in labels)


async def marks_of(connection: ApiConnection, installation: str | None = None) -> dict[str, NamespaceMark]:
    """Return one installation's marks, or those of all, by namespace."""
    selector = f"{INSTALLATION}={installation}" if installation else INSTALLATION
    listed = await connection.get(NAMESPACES_PATH, labelSelector=selector)
    return {each["metadata"]["name"]: read_mark(each) for each in listed["items"]}


async def write_mark(connection: ApiConnection, namespace: str, mark: NamespaceMark) -> None:
    labels = {INSTALLATION: mark.installation, GATED_BY: "webhook" if mark.gates else "none"}
    annotations = {SELECTION: mark.selection.model_dump_json(exclude_defaults=True)}
    await _patch(connection, namespace, labels=labels, annotations=annotations)


async def stop_gating(connection: ApiConnection, namespace: str, *, released: bool = False) -> None:
    await _patch(connection, namespace, labels={GATED_BY: "none"} | ({RELEASED: "true"} if released else {}))


async def remove_mark(connection: ApiConnection, namespace: str) -> None:
    labels = dict.fromkeys((INSTALLATION, GATED_BY, RELEASED))
    await _patch(connection, namespace, labels=labels, annotations={SELECTION: None})


async def _patch(connection: ApiConnection, namespace: str, **metadata: Json) -> None:
    await connection.patch(namespace_path(namespace), {"metadata": metadata})
