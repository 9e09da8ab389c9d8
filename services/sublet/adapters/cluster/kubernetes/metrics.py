"""Reads the CPU and memory usage of nodes and pods from the metrics API."""

import asyncio
from collections import Counter
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import METRICS_PATH
from sublet.adapters.cluster.kubernetes.read.objects import read_time
from sublet.adapters.cluster.kubernetes.watch.reflector import PAGE_TIMEOUT_S, key_of
from sublet.api.units import parse_quantity
from sublet.controllers.framework.cluster import ClusterError, Usage, UsageSample


async def usage(connection: ApiConnection, *, pods: bool) -> Usage:
    nodes = await _samples(connection, "nodes")
    try:
        return Usage(nodes, await _samples(connection, "pods") if pods else None)
    except ClusterError as error:
        # A placement's `select` can still use the nodes' samples.
        return Usage(nodes, trouble=str(error))


async def _samples(connection: ApiConnection, kind: str) -> dict[str, UsageSample]:
    try:
        listed = await connection.get(f"{METRICS_PATH}/{kind}", PAGE_TIMEOUT_S)
    except StatusError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            raise ClusterError("The cluster has no metrics API: install metrics-server.") from error
        raise ClusterError(f"The metrics API cannot be read. {error}") from error
    # The list is not paginated, and parsing a large cluster's would block the event loop for seconds.
    return await asyncio.to_thread(read_samples, listed)


def read_samples(listed: Json) -> dict[str, UsageSample]:
    """Parse defensively: any server may implement this API, and Kubernetes does not validate its answers."""
    samples, fault = {}, None
    items = listed.get("items") if isinstance(listed, dict) else None
    if not isinstance(items, list):
        raise ClusterError("The metrics API answered with something other than a list.")
    for item in items:
        try:
            samples[key_of(item)] = _sample(item)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    if fault and not samples:
        raise ClusterError(f"The metrics API gave no sample that can be read: {fault}.")
    return samples


def _sample(item: Json) -> UsageSample:
    used: Counter[str] = Counter()
    for part in item.get("containers", [item]):
        used.update({name: parse_quantity(part["usage"][name]) for name in ("cpu", "memory")})
    return UsageSample(
        read_time(item["timestamp"]), {name: parse_quantity(total) for name, total in used.items()}
    )
