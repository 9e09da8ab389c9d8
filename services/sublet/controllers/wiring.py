"""Declares every service: its controller, what it reads, and what else it needs from the runtime.

The runtime derives topics, consumer groups and subscriptions from this table, and knows no service by name.
The simulator connects the same controllers from it. To add a service, write a controller and add an entry.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sublet.api.envelope import Cause
from sublet.api.events import FROM_APPLICATIONS, DemandEvent, Event, Eviction, NodeMetric
from sublet.api.policy.balance import Balance
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.balancer.service import Balancer
from sublet.controllers.framework.bus import Record
from sublet.controllers.framework.cluster import Usage
from sublet.controllers.framework.controller import Controller, Emit, Shard
from sublet.controllers.framework.store import Store
from sublet.controllers.intake import Intake, read_own_record
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.metrics.catalog import Collector
from sublet.controllers.metrics.collectors import (
    ActuatorMetrics,
    DeadLetterMetrics,
    LedgerMetrics,
    ScalerMetrics,
    WarmerMetrics,
)
from sublet.controllers.observer.nodes.inventory import require_fresh_sample
from sublet.controllers.observer.service import Observer
from sublet.controllers.preemptor import Preemptor
from sublet.controllers.reserver.service import Reserver
from sublet.controllers.scaler.service import WORK_PER_PLAN, Scaler
from sublet.controllers.warmer.service import Warmer

OwnRecordReader = Callable[[Record, str], tuple[DemandEvent, float, Cause] | Emit | None]
"""Reads a record of a tenant's own topic as an event, or as a dead letter. `None` skips it."""


class ClusterInput(NamedTuple):
    """What the runtime asks of a controller that watches Kubernetes."""

    balances: Callable[[Any], list[Balance]]
    """Asks the controller for the grids' `balance` settings, which say how often to poll, and for what."""
    check_usage: Callable[[Usage, float], Usage]
    """Checks one whole answer at the given time, before the answer is split over several steps."""
    has_own_topic: Callable[[Any, str], bool]
    """Asks the controller whether a tenant's task events belong on a topic of its own."""


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    controller: Callable[[Store, Shard], Controller]
    watches: tuple[str, ...] = ()
    """The upstream services whose reports it caches. Its first step waits for a full report from each."""
    watches_downstream: tuple[str, ...] = ()
    """The downstream services whose reports it caches. Waiting for these would be a deadlock."""
    consumes: tuple[str, ...] = ()
    """The services of which it must miss no message. A new leader resumes at the journalled offsets."""
    events: tuple[type[Event], ...] = ()
    """The public events that it consumes in the same way."""
    raw_events: bool = False
    """Whether it gets those events as undecoded records, so that it can dead-letter the invalid ones."""
    cluster_input: ClusterInput | None = None
    """Set if it watches Kubernetes. Such a service also gets the policy file and the usage of nodes, and
    its leader polls the pools' sources."""
    reads_inventory: bool = False
    """Whether it gets the `PodInventory`, which is too large for every watcher to decode."""
    serves_requests: bool = False
    """Whether the gateways send it their `Requests`."""
    read_own_record: OwnRecordReader | None = None
    """Set if it reads its tenants' own topics. Tenants then also take turns at what it consumes."""
    defers_input: bool = False
    """Whether it uses `SlicedSteps`. Its input and watermark then wait while its deadline is `AT_ONCE`."""
    sharded: bool = False
    metrics: type[Collector[Any]] = Collector
    on_live_start: Callable[[Any], None] | None = None
    """Called with the controller when a leader starts, and never in a simulation."""


def _run_scaler_live(scaler: Scaler) -> None:
    scaler.is_watched = True
    scaler.work_per_plan = WORK_PER_PLAN


# Upstream services come first. A service's watermark waits for the earlier ones that it watches or consumes.
SERVICES = {
    service.name: service
    for service in (
        Service(
            "intake",
            Intake,
            events=FROM_APPLICATIONS,
            raw_events=True,
            sharded=True,
            metrics=DeadLetterMetrics,
        ),
        Service(
            "observer",
            Observer,
            cluster_input=ClusterInput(Observer.balances, require_fresh_sample, Observer.has_own_topic),
            defers_input=True,
        ),
        Service(
            "ledger",
            Ledger,
            watches=("observer",),
            watches_downstream=("scaler",),
            consumes=("intake",),
            serves_requests=True,
            metrics=LedgerMetrics,
            read_own_record=read_own_record,
            sharded=True,
        ),
        Service(
            "scaler",
            Scaler,
            watches=("observer", "ledger"),
            watches_downstream=("reserver", "balancer"),
            consumes=("actuator",),
            events=(Eviction,),
            metrics=ScalerMetrics,
            on_live_start=_run_scaler_live,
        ),
        Service("reserver", Reserver, watches=("observer", "ledger", "scaler"), events=(NodeMetric,)),
        Service(
            "balancer",
            Balancer,
            watches=("observer",),
            events=(NodeMetric,),
            reads_inventory=True,
            defers_input=True,
        ),
        Service("warmer", Warmer, watches=("observer",), metrics=WarmerMetrics),
        Service("preemptor", Preemptor, watches=("observer", "ledger", "scaler")),
        Service(
            "actuator",
            Actuator,
            watches=("observer", "ledger", "scaler"),
            watches_downstream=("balancer", "warmer"),
            metrics=ActuatorMetrics,
        ),
    )
}


def upstream_of(service: Service) -> list[Service]:
    earlier = list(SERVICES.values())[: list(SERVICES).index(service.name)]
    return [other for other in earlier if other.name in (*service.watches, *service.consumes)]


def listeners_of(service: Service) -> list[Service]:
    return [s for s in SERVICES.values() if service.name in (*s.watches, *s.consumes, *s.watches_downstream)]
