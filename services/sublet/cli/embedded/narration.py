"""Logs a short account of an embedded run: each tenant's workers, what it borrows, and what is reclaimed."""

import logging

from sublet.api.envelope import decode
from sublet.api.events import Event, Eviction, Notice, ReplicaChange
from sublet.api.policy import Policy, key_of
from sublet.api.policy.flavors import with_totals
from sublet.controllers.framework.bus import Bus, Partition
from sublet.runtime.topics import Topics

_POLL_S = 60
_NARRATED: tuple[type[Event], ...] = (ReplicaChange, Notice, Eviction)

log = logging.getLogger("sublet.embedded")


async def narrate(bus: Bus, topics: Topics, policy: Policy) -> None:
    kinds = {topics.of_event(kind): kind for kind in _NARRATED}
    teams = [name for name in policy.tenant_named if name not in policy.children_of]
    replicas = dict.fromkeys(policy.pool_keyed, 0)
    offsets = {Partition(name, n): 0 for name in kinds for n in range(topics.partitions)}
    async with bus.read(offsets) as reader:
        while True:
            records = sorted(await reader.poll(_POLL_S), key=lambda record: record.time)
            before = dict(replicas)
            for record in records:
                match decode(record.value, record.headers, expected=kinds[record.partition.topic]).event:
                    case ReplicaChange() as change:
                        replicas[key_of(change.tenant, change.pool)] = change.replicas
                    case Notice(state="served") | Eviction() as event:
                        log.info("%s for %s: %s", event.name.capitalize(), event.worker, event.message)
            if replicas != before:
                holdings = (_holding(name, policy, replicas) for name in teams)
                log.info("Workers: %s", ", ".join(holdings))


def _holding(tenant: str, policy: Policy, replicas: dict[str, int]) -> str:
    pools = policy.pools_of[tenant]
    flavors = policy.grid_of[tenant].spec.flavors
    reserved = with_totals(policy.tenant_named[tenant].spec.reserved, flavors) or {"cpu": 0}
    borrowed = []
    for resource, amount in reserved.items():
        held = sum(replicas[pool.key] * pool.spec.worker.requests.get(resource, 0) for pool in pools)
        if (excess := round(held - amount, 3)) > 0:
            borrowed.append(f"{excess:g} {resource}")
    workers = sum(replicas[pool.key] for pool in pools)
    return f"{tenant} {workers}" + (f" (borrows {' and '.join(borrowed)})" if borrowed else "")
