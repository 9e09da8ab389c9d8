"""Sublet's topics: what they are called, and what each must be like."""

from dataclasses import dataclass, replace

from sublet.api.events import EVENTS, Event, NodeMetric
from sublet.controllers.framework.bus import Bus, BusError, Partition, Topic
from sublet.controllers.wiring import SERVICES, Service, listeners_of

_DAY_S = 86400

PERISHABLE = (NodeMetric,)
"""Events that are soon of no use. They are kept for an hour, and it is no harm to miss some."""


@dataclass(frozen=True, slots=True)
class Permission:
    resource: str
    prefix: str
    operations: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Topics:
    prefix: str = "sublet"
    partitions: int = 6
    """Of each public topic that Sublet creates."""
    shards: int = 2
    """Of the intake and the ledger. Once their journals exist, those say how many there are."""

    def of_event(self, event: type[Event]) -> str:
        return f"{self.prefix}.{event.name}"

    def reports(self, service: str) -> str:
        return f"{self.prefix}.internal.{service}"

    def journal(self, service: str) -> str:
        return f"{self.prefix}.journal.{service}"

    def group(self, service: str) -> str:
        return f"{self.prefix}.leaders.{service}"

    @property
    def asks(self) -> str:
        return f"{self.prefix}.internal.asks"

    @property
    def requests(self) -> str:
        """From the gateways, with a partition for each shard of the ledger."""
        return f"{self.prefix}.internal.requests"

    @property
    def replies(self) -> str:
        return f"{self.prefix}.internal.replies"

    def shards_of(self, service: Service) -> int:
        return self.shards if service.sharded else 1

    def lanes(self, sender: Service) -> int:
        """What a sharded service resumes has a partition for each of its shards."""
        resuming = [other for other in listeners_of(sender) if sender.name in other.consumes]
        return max(map(self.shards_of, resuming), default=1)

    def public(self) -> list[Topic]:
        return [
            Topic(self.of_event(event), self.partitions, 3600 if event in PERISHABLE else 7 * _DAY_S)
            for event in EVENTS.values()
        ]

    def internal(self) -> list[Topic]:
        topics = [
            Topic(self.asks, 1, 3600),
            Topic(self.requests, self.shards, 3600),
            Topic(self.replies, 1, 3600),
        ]
        for service in SERVICES.values():
            topics.append(Topic(self.journal(service.name), self.shards_of(service), None))
            if listeners := listeners_of(service):
                resumed = any(service.name in other.consumes for other in listeners)
                topics.append(
                    Topic(self.reports(service.name), self.lanes(service), 7 * _DAY_S if resumed else 3600)
                )
        return topics

    def permissions(self) -> list[Permission]:
        """The least that the services need, once the topics exist."""
        return [
            Permission("topic", f"{self.prefix}.", ("Read", "Write", "DescribeConfigs")),
            Permission("topic", self.journal(""), ("Delete",)),
            Permission("group", self.group(""), ("Read",)),
        ]


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    state: str
    is_fault: bool = False


async def prepare(bus: Bus, topics: Topics, *, create: bool) -> tuple[Topics, list[Finding]]:
    """Check every topic, after creating those that are missing. Return the topics as they really are."""
    names = [topic.name for topic in (*topics.public(), *topics.internal())]
    before = await bus.describe(names)
    if ledger := before.get(topics.journal("ledger")):
        topics = replace(topics, shards=ledger.partitions)
    wanted, found = [*topics.public(), *topics.internal()], before
    if create and (missing := [topic for topic in wanted if topic.name not in before]):
        await bus.create(missing)
        found = await bus.describe(names)
    internal, findings = topics.internal(), []
    for topic in wanted:
        fault = fault_of(topic, found.get(topic.name), exact=topic in internal)
        findings.append(
            Finding(topic.name, fault or ("ok" if topic.name in before else "created"), bool(fault))
        )
    return topics, findings


async def ready(bus: Bus, topics: Topics) -> Topics:
    topics, findings = await prepare(bus, topics, create=True)
    for finding in findings:
        if finding.is_fault:
            raise BusError(
                f"Topic {finding.topic} {finding.state}. `sublet topics --check` lists every fault."
            )
    for service in SERVICES:
        # It drops nothing. A refusal would otherwise show only with the first snapshot, hours from now.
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
