"""The services, and who listens to whom. The runtime and the simulator both connect them from this table."""

from collections.abc import Callable
from dataclasses import dataclass

from sublet.api.events import FROM_APPLICATIONS, Event, Eviction, NodeMetric
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.balancer.service import Balancer
from sublet.controllers.framework.controller import Controller, Shard
from sublet.controllers.framework.store import Store
from sublet.controllers.intake import Intake
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.observer.service import Observer
from sublet.controllers.preemptor import Preemptor
from sublet.controllers.reserver.service import Reserver
from sublet.controllers.scaler.service import Scaler
from sublet.controllers.warmer.service import Warmer


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    controller: Callable[[Store, Shard], Controller]
    watches: tuple[str, ...] = ()
    """The services whose reports it keeps a copy of. It starts from a full report by each."""
    consumes: tuple[str, ...] = ()
    """The services of which it must miss no message. It reads on from where it stopped."""
    events: tuple[type[Event], ...] = ()
    """The public events that it reads in that way."""
    watches_downstream: tuple[str, ...] = ()
    """The services further down whose reports it keeps a copy of, but never waits for."""
    reads_inventory: bool = False
    """Whether it reads the observer's `Census`."""
    sharded: bool = False


# Upstream first. A service's `Now.watermark` waits for those above it that it listens to.
SERVICES = {
    service.name: service
    for service in (
        Service("intake", Intake, events=FROM_APPLICATIONS, sharded=True),
        Service("observer", Observer),
        Service(
            "ledger",
            Ledger,
            watches=("observer",),
            consumes=("intake",),
            watches_downstream=("scaler",),
            sharded=True,
        ),
        Service(
            "scaler",
            Scaler,
            watches=("observer", "ledger"),
            consumes=("actuator",),
            events=(Eviction,),
            watches_downstream=("reserver", "balancer"),
        ),
        Service("reserver", Reserver, watches=("observer", "ledger", "scaler"), events=(NodeMetric,)),
        Service("balancer", Balancer, watches=("observer",), events=(NodeMetric,), reads_inventory=True),
        Service("warmer", Warmer, watches=("observer",)),
        Service("preemptor", Preemptor, watches=("observer", "ledger", "scaler")),
        Service(
            "actuator",
            Actuator,
            watches=("observer", "ledger", "scaler"),
            watches_downstream=("balancer", "warmer"),
        ),
    )
}


def upstream_of(service: Service) -> list[Service]:
    above = list(SERVICES.values())[: list(SERVICES).index(service.name)]
    return [other for other in above if other.name in (*service.watches, *service.consumes)]


def listeners_of(service: Service) -> list[Service]:
    return [s for s in SERVICES.values() if service.name in (*s.watches, *s.consumes, *s.watches_downstream)]
