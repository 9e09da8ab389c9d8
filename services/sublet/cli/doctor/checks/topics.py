"""Checks Sublet's Kafka topics, and that each service has a leader which writes to its journal."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from sublet.adapters.bus.kafka.metadata import Durability
from sublet.api.units import format_duration
from sublet.cli.doctor.findings import Finding, some_of
from sublet.controllers.framework.bus import Topic
from sublet.runtime.framing import PART_BYTES
from sublet.runtime.topics import Topics, fault_of

SILENT_AFTER_S = 10
"""A leader writes every 2 s, and a standby takes over within about 7 s."""
LARGEST_BATCH_BYTES = PART_BYTES + 2**16
"""The largest frame of a report or a snapshot, plus an allowance for its headers."""

_SHORTEST_RETENTION_S = 86400
_KAFKA = "Kafka"


@dataclass(slots=True)
class KafkaSnapshot:
    topics: Topics
    """With the number of shards that the ledger's journal has."""
    found: dict[str, Topic]
    durability: dict[str, Durability]
    tenants: Collection[str] = ()
    """The tenants that have their own topic."""
    knows_policy: bool = False
    """If not, `tenants` comes from past events, and may name one that has been deleted."""


def check_topics(snapshot: KafkaSnapshot) -> Iterator[Finding]:
    topics = snapshot.topics
    found = snapshot.found
    internal = topics.internal()
    wanted = [*topics.public(), *internal]
    if missing := [topic.name for topic in wanted if topic.name not in found]:
        message = f"These topics are missing: {some_of(missing)}."
        fix = "Run `sublet topics`, or give `sublet topics --print` to whoever creates topics."
        if not found:
            message = f"None of Sublet's topics exists under the prefix {topics.prefix}."
            fix = f"Check --topic-prefix. {fix}"
        yield Finding("error", "TopicMissing", _KAFKA, message, fix)
    for tenant in (tenant for tenant in snapshot.tenants if found and topics.of_tenant(tenant) not in found):
        message = (
            f"Its topic {topics.of_tenant(tenant)} is missing, and the shared topics do not speak for it."
        )
        fix = f"Run `sublet topics --tenant {tenant}`, or add --print for whoever creates topics."
        subject = f"Tenant {tenant}"
        yield Finding("error" if snapshot.knows_policy else "warning", "TopicMissing", subject, message, fix)
    for topic in (topic for topic in topics.needed(snapshot.tenants) if topic.name in found):
        subject = f"Topic {topic.name}"
        kept_s = found[topic.name].retention_s
        if fault := fault_of(topic, found[topic.name], exact=topic in internal):
            fix = "Make it as `sublet topics --print` says."
            fix += " Sublet does not start until then." if topic in wanted else ""
            yield Finding("error", "TopicUnfit", subject, f"It {fault}.", fix)
        elif kept_s is not None and kept_s < min(topic.retention_s or 0, _SHORTEST_RETENTION_S):
            message = f"It keeps records for {format_duration(kept_s)}, and a longer outage would lose some."
            fix = f"Set its retention.ms to {round((topic.retention_s or 0) * 1000)}."
            yield Finding("warning", "RetentionShort", subject, message, fix)


def check_durability(snapshot: KafkaSnapshot) -> Iterator[Finding]:
    """Topics mostly share the brokers' defaults, so each fault is reported once, with its topics."""
    names: defaultdict[Finding, list[str]] = defaultdict(list)
    for name, durability in snapshot.durability.items():
        for finding in _weaknesses(durability):
            names[finding].append(name)
    for each, topics in names.items():
        yield replace(each, message=f"{each.message} This holds for {some_of(topics)}.")


def check_leaders(silent: list[str]) -> Iterator[Finding]:
    """`silent` names the services with a journal partition that did not grow while the doctor watched."""
    if silent:
        message = (
            f"These services have written nothing to their journals for {SILENT_AFTER_S} s, so they have no "
            f"leader: {', '.join(silent)}."
        )
        fix = "Start Sublet with these brokers and this topic prefix. If it runs, its log says what stops it."
        yield Finding("error", "NoLeader", "Sublet", message, fix)


def _weaknesses(topic: Durability) -> Iterator[Finding]:
    replicate = "Use a replication factor of 3 and min.insync.replicas=2."
    # Kafka never asks for more replicas in sync than a partition has.
    if topic.in_sync < max(min(topic.min_in_sync, topic.replicas), 1):
        message = "Too few replicas are in sync for min.insync.replicas, so Sublet cannot write."
        yield Finding("error", "TooFewInSync", _KAFKA, message, "Bring back the brokers that are down.")
    elif topic.in_sync < topic.replicas:
        message = "Some replicas are out of sync, so one more failure may stop Sublet."
        yield Finding("warning", "UnderReplicated", _KAFKA, message, "Bring back the brokers that are down.")
    if topic.replicas == 1:
        message = (
            "There is one replica, so Sublet stops with that broker, and loses its state with that disk."
        )
        yield Finding("warning", "NotReplicated", _KAFKA, message, replicate)
    elif topic.min_in_sync >= topic.replicas:
        message = "min.insync.replicas asks for every replica, so Sublet stops whenever one broker does."
        yield Finding("warning", "NoSpareReplica", _KAFKA, message, replicate)
    elif topic.min_in_sync == 1:
        message = "min.insync.replicas is 1, so one broker's failure can lose writes that it acknowledged."
        yield Finding("warning", "WritesNotReplicated", _KAFKA, message, replicate)
    if topic.unclean_election and topic.replicas > 1:
        message = "A replica that is behind may become the leader, which loses Sublet's latest decisions."
        fix = "Set unclean.leader.election.enable=false."
        yield Finding("warning", "UncleanElection", _KAFKA, message, fix)
    if topic.max_message_bytes < LARGEST_BATCH_BYTES:
        message = f"max.message.bytes is {topic.max_message_bytes}, so Sublet's larger writes are refused."
        fix = f"Set max.message.bytes to at least {LARGEST_BATCH_BYTES}."
        yield Finding("error", "MessageLimitLow", _KAFKA, message, fix)
