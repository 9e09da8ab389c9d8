"""Names Sublet's topics and consumer groups, and creates and checks the topics."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sublet.api.events import EVENTS, Event, NodeMetric
from sublet.controllers.framework.bus import Bus, BusError, Partition, Topic
from sublet.controllers.wiring import SERVICES, Service, listeners_of

_DAY_S = 86400

SHORT_LIVED_EVENTS = (NodeMetric,)
"""These events are soon out of date. They are kept for an hour, and a service may miss some."""


@dataclass(frozen=True, slots=True)
class AclRule:
    resource: str
    prefix: str
    operations: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Topics:
    prefix: str = "sublet"
    partitions: int = 6
    """The number of partitions of each public topic that Sublet creates."""
    shards: int = 2
    """The number of shards of each sharded service. Once the journals exist, their partitions decide it."""

    def of_event(self, event: type[Event]) -> str:
        return f"{self.prefix}.{event.name}"

    def of_tenant(self, tenant: str) -> str:
        return f"{self.prefix}.tenant.{tenant}"

    def reports(self, service: str) -> str:
        return f"{self.prefix}.internal.{service}"

    def journal(self, service: str) -> str:
        return f"{self.prefix}.journal.{service}"

    def group(self, service: str) -> str:
        return f"{self.prefix}.leaders.{service}"

    @property
    def resync_requests(self) -> str:
        return f"{self.prefix}.internal.asks"

    @property
    def requests(self) -> str:
        """The gateways' requests, with a partition for each shard of the service that answers them."""
        return f"{self.prefix}.internal.requests"

    @property
    def replies(self) -> str:
        return f"{self.prefix}.internal.replies"

    def shards_of(self, service: Service) -> int:
        return self.shards if service.sharded else 1

    def report_partitions(self, sender: Service) -> int:
        """A topic that a sharded service consumes has a partition for each of that service's shards."""
        consumers = [other for other in listeners_of(sender) if sender.name in other.consumes]
        return max(map(self.shards_of, consumers), default=1)

    def public(self) -> list[Topic]:
        return [
            Topic(self.of_event(event), self.partitions, 3600 if event in SHORT_LIVED_EVENTS else 7 * _DAY_S)
            for event in EVENTS.values()
        ]

    def own(self, tenant: str) -> Topic:
        """One partition keeps all of a tenant's events in order, and only one ledger shard reads them anyway.

        A topic that was created with more is fit for use too. A Tenant's name has no underscore, so no two
        of these names collide in the way that Kafka forbids.
        """
        return Topic(self.of_tenant(tenant), 1, 7 * _DAY_S)

    def internal(self) -> list[Topic]:
        topics = [
            Topic(self.resync_requests, 1, 3600),
            Topic(self.requests, self.shards, 3600),
            Topic(self.replies, 1, 3600),
        ]
        for service in SERVICES.values():
            topics.append(Topic(self.journal(service.name), self.shards_of(service), None))
            if listeners := listeners_of(service):
                is_consumed = any(service.name in other.consumes for other in listeners)
                topics.append(
                    Topic(
                        self.reports(service.name),
                        self.report_partitions(service),
                        7 * _DAY_S if is_consumed else 3600,
                    )
                )
        return topics

    def needed(self, tenants: Collection[str]) -> list[Topic]:
        """All of an installation's topics, if these are the tenants that have their own."""
        return [*self.public(), *map(self.own, tenants), *self.internal()]

    def permissions(self) -> list[AclRule]:
        """The smallest set of ACLs that the services need once the topics exist."""
        return [
            AclRule("topic", f"{self.prefix}.", ("Read", "Write", "DescribeConfigs")),
            AclRule("topic", self.journal(""), ("Delete",)),
            AclRule("group", self.group(""), ("Read",)),
        ]


@dataclass(frozen=True, slots=True)
class TopicCheck:
    topic: str
    state: str
    is_fault: bool = False


async def check_topics(
    bus: Bus, topics: Topics, tenants: Collection[str] = (), *, create: bool
) -> tuple[Topics, list[TopicCheck]]:
    """Check every topic, after creating the missing ones if asked. The result has the real shard count."""
    names = [topic.name for topic in topics.needed(tenants)]
    before = await bus.describe(names)
    (server,) = (service for service in SERVICES.values() if service.serves_requests)
    if journal := before.get(topics.journal(server.name)):
        topics = replace(topics, shards=journal.partitions)
    wanted, found = topics.needed(tenants), before
    if create and (missing := [topic for topic in wanted if topic.name not in before]):
        await bus.create(missing)
        found = await bus.describe(names)
    internal, checks = topics.internal(), []
    for topic in wanted:
        fault = fault_of(topic, found.get(topic.name), exact=topic in internal)
        checks.append(
            TopicCheck(topic.name, fault or ("ok" if topic.name in before else "created"), bool(fault))
        )
    return topics, checks


async def ensure_topics(bus: Bus, topics: Topics) -> Topics:
    topics, checks = await check_topics(bus, topics, create=True)
    for check in checks:
        if check.is_fault:
            raise BusError(f"Topic {check.topic} {check.state}. `sublet topics --check` lists every fault.")
    for service in SERVICES:
        # This drops nothing. A missing Delete ACL would otherwise show only at the first compaction.
        await bus.trim(Partition(topics.journal(service), 0), 0)
    return topics


def fault_of(wanted: Topic, found: Topic | None, *, exact: bool) -> str | None:
    if found is None:
        return "is missing"
    if found.compacted:
        return "is compacted, which would drop records that Sublet needs: set cleanup.policy=delete"
    if exact and found.partitions != wanted.partitions:
        return f"has {found.partitions} partitions, and must have {wanted.partitions}"
    if wanted.retention_s is None and found.retention_s is not None:
        return "would lose stored state: set retention.ms=-1 and retention.bytes=-1"
    return None
