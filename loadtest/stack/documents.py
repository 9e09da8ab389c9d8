"""Builds a Grid, Tenant, Pool or Headroom as a user would write it."""

from typing import Any

from sublet.api.policy import API_VERSION


def document(kind: str, title: str, namespace: str | None = None, **spec: object) -> dict[str, Any]:
    metadata = {"name": title, "namespace": namespace} if namespace else {"name": title}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
