"""Reports an outage in the status of each Grid, Tenant and Pool. The actuator overwrites that afterwards."""

from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.http.paths import resource_path, resources_path
from sublet.api.units import format_time

_REASON = "Outage"
_MESSAGE = (
    "Sublet has made no decision since {since}, because Kafka or a service is away or far behind. Lost "
    "workers are replaced, but no pool grows, nothing is evicted, and the numbers here are from that time."
)


async def report_outage(connection: ApiConnection, since: float, time: float) -> None:
    for kind in ("Grid", "Tenant", "Pool"):
        for item in (await connection.get(resources_path(kind)))["items"]:
            if (conditions := conditions_in_outage(item, since, time)) is None:
                continue
            metadata = item["metadata"]
            path = resource_path(kind, metadata.get("namespace", ""), metadata["name"])
            # The resource version keeps this from overwriting a status that a recovered actuator just wrote.
            unchanged = {"resourceVersion": metadata["resourceVersion"]}
            patch = {"metadata": unchanged, "status": {"conditions": conditions}}
            with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                await connection.patch(f"{path}/status", patch)


def conditions_in_outage(item: Json, since: float, time: float) -> list[Json] | None:
    """Return `None` if the outage is reported already. `Accepted` is kept, as it names its generation."""
    conditions = {each["type"]: each for each in item.get("status", {}).get("conditions", ())}
    if conditions.get("Available", {}).get("reason") == _REASON:
        return None
    outage = {
        "reason": _REASON,
        "message": _MESSAGE.format(since=format_time(int(since))),
        "lastTransitionTime": format_time(int(time)),
        "observedGeneration": item["metadata"]["generation"],
    }
    for kind in conditions.keys() - {"Accepted"}:
        conditions[kind] = {"type": kind, "status": "Unknown", **outage}
    conditions["Available"] = {"type": "Available", "status": "False", **outage}
    return list(conditions.values())
