"""Takes a reading of one consumer group, with as few questions as will do.

Every reading asks where the partitions end. If the group had no lag and no end has moved, that is all. What
changes rarely is asked again once in each period: the partitions and their leaders, the logs' starts, and the
commits and members of a group that has no lag.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import ClassVar, Self

from sublet.adapters.sources import Reading, SourceError
from sublet.adapters.sources.kafka.broker import LagBroker
from sublet.adapters.sources.kafka.cluster import LagCluster, Leaders
from sublet.adapters.sources.kafka.gatherer import Gatherer, answer_to
from sublet.adapters.sources.kafka.lag import LagMember, PartitionKey, consumers_of, workers_for
from sublet.adapters.sources.kafka.link import addresses_in
from sublet.adapters.sources.kafka.login import SecretLogin
from sublet.adapters.sources.kafka.markers import LogScan
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import KafkaLag

PERIOD_S = 30
IN_USE_S = 30
"""A partition counts towards the most workers for this long after it had lag, so that the limit is steady."""
_MOST_FETCHES = 8
"""In one reading. What is left to scan counts as lag, and the next reading goes on with it."""
_FORGET_AFTER_PERIODS = 20

_Offsets = dict[PartitionKey, int]


@dataclass
class _KnownGroup:
    """What the earlier readings of a group have found."""

    period: int = -1
    coordinator: LagBroker | None = None
    leaders: Leaders = field(default_factory=dict)
    starts: _Offsets = field(default_factory=dict)
    ends: _Offsets = field(default_factory=dict)
    positions: _Offsets = field(default_factory=dict)
    """Where the group reads next."""
    scans: dict[PartitionKey, LogScan] = field(default_factory=dict)
    """Each of these began at the partition's position."""
    lagged_at: dict[PartitionKey, float] = field(default_factory=dict)
    assignor: str = ""
    members: tuple[LagMember, ...] = ()
    """As they were before any rebalance, during which Kafka does not say who owns a partition."""
    at_rest: Reading | None = None
    """The last reading, if it had no lag and the group was not rebalancing."""


class KafkaSource:
    default_interval_s: ClassVar[float] = 1

    @staticmethod
    def server_of(queue: KafkaLag) -> Hashable:
        return frozenset(server.strip() for server in queue.servers.split(","))

    def __init__(self, queue: KafkaLag, secret: SourceSecret) -> None:
        self._cluster = LagCluster(addresses_in(queue.servers), SecretLogin(secret))
        self._groups: dict[Hashable, _KnownGroup] = {}
        self._period = -1

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._cluster.close()

    async def read(self, queue: KafkaLag) -> Reading:
        self._follow_the_clock()
        key = (queue.group, queue.topics)
        # It is put back only after a whole reading, so a failure leaves nothing stale or half updated.
        if known := self._groups.pop(key, None):
            try:
                reading = await self._read(queue, known)
            except SourceError as error:
                # A leader or the coordinator may have moved, which a fresh look settles at once.
                if error.reason not in ("Incomplete", "Unreachable"):
                    raise
                known = None
        if known is None:
            reading = await self._read(queue, known := _KnownGroup())
        self._groups[key] = known
        return reading

    def _follow_the_clock(self) -> None:
        """All groups have the same periods, so that they share the rare requests too."""
        if (period := int(time.monotonic() // PERIOD_S)) != self._period:
            self._period, oldest = period, period - _FORGET_AFTER_PERIODS
            self._groups = {key: known for key, known in self._groups.items() if known.period >= oldest}

    async def _read(self, queue: KafkaLag, known: _KnownGroup) -> Reading:
        if known.period != self._period:
            known.period, known.starts, known.at_rest = self._period, {}, None
            known.scans = {key: scan for key, scan in known.scans.items() if not scan.is_assumed}
            known.leaders = await self._cluster.leaders_of(queue.topics)
        ends = await _ask_leaders(known.leaders, known.leaders, lambda broker: broker.ends)
        if known.at_rest and ends == known.ends:
            return known.at_rest
        if any(end < known.ends.get(partition, 0) for partition, end in ends.items()):
            # The topic was truncated or made anew.
            known.starts, known.scans = {}, {}
        known.ends = ends

        coordinator = known.coordinator = known.coordinator or await self._cluster.coordinator_of(queue.group)
        describing = coordinator.groups.ask([queue.group])
        answers = await coordinator.commits.ask((queue.group, partition) for partition in ends)
        commits = {partition: answer_to((queue.group, partition), answers) for partition in ends}
        group = answer_to(queue.group, await describing)
        lags = await _lags(known, await _positions(known, commits))

        now = time.monotonic()
        if group.is_rebalancing:
            group = group._replace(members=group.members or known.members)
        known.members = group.members
        known.assignor = group.assignor or known.assignor
        known.lagged_at = {key: at for key, at in known.lagged_at.items() if now - at < IN_USE_S}
        known.lagged_at |= dict.fromkeys(lags, now)
        most_workers = workers_for(known.lagged_at if lags else ends, known.assignor)
        reading = Reading(sum(lags.values()), None, consumers_of(group, lags), most_workers)
        known.at_rest = None if lags or group.is_rebalancing else reading
        return reading


async def _ask_leaders(
    leaders: Leaders,
    partitions: Collection[PartitionKey],
    question: Callable[[LagBroker], Gatherer[PartitionKey, int]],
) -> _Offsets:
    led = defaultdict(list)
    for partition in partitions:
        led[leaders[partition]].append(partition)
    offsets = {}
    for keys, asked in [(keys, question(broker).ask(keys)) for broker, keys in led.items()]:
        answers = await asked
        for key in keys:
            offsets[key] = answer_to(key, answers)
    return offsets


async def _positions(known: _KnownGroup, commits: _Offsets) -> _Offsets:
    """Return where the group reads next in each partition."""
    # A commit may be ahead because it is newer than the end. But one that is beyond the log, as after a
    # truncation, makes the consumer start again, so it is as good as none.
    ahead = [key for key, commit in commits.items() if commit > known.ends[key]]
    highest = await _ask_leaders(known.leaders, ahead, lambda broker: broker.high_watermarks)
    commits = commits | {key: -1 for key in ahead if commits[key] > highest[key]}
    behind = [key for key, at in commits.items() if max(at, 0) < known.ends[key] and key not in known.starts]
    known.starts |= await _ask_leaders(known.leaders, behind, lambda broker: broker.starts)
    return {key: max(commit, known.starts.get(key, 0)) for key, commit in commits.items()}


async def _lags(known: _KnownGroup, positions: _Offsets) -> _Offsets:
    """Return the lag of each partition that has a record left. A group that advances needs no scan."""
    before, known.positions = known.positions, positions
    lags = {key: known.ends[key] - at for key, at in positions.items() if at < known.ends[key]}
    known.scans = {
        key: known.scans.get(key, LogScan(positions[key]))
        for key in lags
        if before.get(key, positions[key]) == positions[key]
    }
    for _ in range(_MOST_FETCHES):
        asked = {
            (key, scan.offset): known.leaders[key].scans.ask([(key, scan.offset)])
            for key, scan in known.scans.items()
            if not scan.has_record and scan.offset < known.ends[key]
        }
        if not asked:
            break
        for question, answers in asked.items():
            known.scans[question[0]] = answer_to(question, await answers)
    return {
        key: lag
        for key, lag in lags.items()
        if key not in known.scans or known.scans[key].offset < known.ends[key]
    }
