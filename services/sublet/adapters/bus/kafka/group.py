"""A member of a consumer group that reads nothing: the group is only there to deal out partitions.

It speaks the group protocol itself. aiokafka's consumer never says that it has lost touch with its group,
and its sticky assignor keeps one state for all the members in a process.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import orjson
from aiokafka import errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.coordinator.protocol import ConsumerProtocol
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from sublet.adapters.bus.assignment import AssignmentStream, assign_partitions
from sublet.adapters.bus.kafka.clients import BrokerClient, Clients
from sublet.adapters.bus.kafka.errors import check, explained, is_retriable
from sublet.adapters.bus.kafka.metadata import look_up
from sublet.adapters.bus.timing import until_tick_s
from sublet.controllers.framework.bus import BusError, Partition

PROTOCOL = "sublet-v1"
# Kafka needs far fewer. But a member hears that another has left only in the answer to a heartbeat.
HEARTBEATS_PER_SESSION = 12
FEWEST_HEARTBEATS = 4
"""For a member that has every partition, and so gains none when another leaves."""
LEAVE_TIMEOUT_S = 1


@dataclass
class GroupMember:
    group: str
    topic: str
    session_s: float
    clients: Clients
    _hand: AssignmentStream = field(default_factory=AssignmentStream)
    _id: str = ""
    _generation: int = -1
    _dealt: frozenset[int] = frozenset()
    _lapse: asyncio.TimerHandle | None = None
    _wire: BrokerClient | None = None
    _coordinator: int | None = None

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[AssignmentStream]:
        self._postpone_lapse()
        taking_part = asyncio.create_task(self._take_part())
        try:
            yield self._hand
        finally:
            taking_part.cancel()
            try:
                await asyncio.wait([taking_part])
                await self._leave()
            finally:
                self._disconnect()
                if self._lapse:
                    self._lapse.cancel()

    async def commit(self, positions: Mapping[Partition, int]) -> None:
        if self._wire is None:
            raise BusError(f"Group {self.group} is out of reach.")
        topics: dict[str, list[tuple[int, int, str]]] = {}
        for (topic, number), offset in positions.items():
            topics.setdefault(topic, []).append((number, offset, ""))
        retention = OffsetCommitRequest.DEFAULT_RETENTION_TIME
        request = OffsetCommitRequest(self.group, self._generation, self._id, retention, [*topics.items()])
        # Not on the connection for heartbeats, which must wait behind nothing.
        answer = await self._wire.send(self._coordinator, request)
        for _, partitions in answer.topics:
            for _, error_code in partitions:
                check(error_code)

    async def _take_part(self) -> None:
        try:
            with explained(f"take part in group {self.group}"):
                while True:
                    await self._serve_one_generation()
        except BusError as error:
            self._hand.fail(error)

    async def _serve_one_generation(self) -> None:
        try:
            if self._wire is None:
                await self._connect()
            await self._beat(await self._join())
        except (errors.RebalanceInProgressError, errors.MemberIdRequired):
            self._postpone_lapse()
        except (errors.UnknownMemberIdError, errors.IllegalGenerationError) as error:
            # The group has gone on without this member, so another may have had its partitions.
            self._hand.hold(frozenset())
            if isinstance(error, errors.UnknownMemberIdError):
                self._id = ""
        except Exception as error:
            if not is_retriable(error):
                raise
            self._disconnect()
            await asyncio.sleep(self.session_s / HEARTBEATS_PER_SESSION)

    async def _connect(self) -> None:
        # The coordinator holds back its answer to a join until every member has joined or is dead.
        wire = self._wire = await self.clients.wire(broker_wait_s=self.session_s)
        # To wait that long for a broker that is frozen would cost the session with its successor.
        async with asyncio.timeout(self.session_s / 3):
            self._coordinator = await wire.coordinator_lookup(CoordinationType.GROUP, self.group)
            await wire.ready(self._coordinator, group=ConnectionGroup.COORDINATION)

    async def _join(self) -> int | None:
        """Joins the next generation. For the member that dealt, it returns how many partitions there were."""
        session_ms = round(self.session_s * 1000)
        had = orjson.dumps({"generation": self._generation, "partitions": sorted(self._dealt)})
        protocols = [(PROTOCOL, _encode(ConsumerProtocol.METADATA, [self.topic], had))]
        # As type "consumer", Kafka's own tools show which member has which partition.
        joined = await self._send(
            JoinGroupRequest(self.group, session_ms, session_ms, self._id, None, "consumer", protocols)
        )
        self._id = joined.member_id or self._id
        check(joined.error_code)

        partitions, hands = None, []
        if joined.leader_id == self._id:
            partitions = await self._count_partitions()
            hands = self._deal(partitions, joined.members)
        synced = await self._send(SyncGroupRequest(self.group, joined.generation_id, self._id, None, hands))
        check(synced.error_code)

        assignment = ConsumerProtocol.ASSIGNMENT.decode(synced.member_assignment)
        self._generation = joined.generation_id
        self._dealt = frozenset(number for _, number in assignment.partitions())
        self._hand.hold(self._dealt)
        return partitions

    def _deal(self, partitions: int, members: list[tuple[Any, ...]]) -> list[tuple[str, bytes]]:
        claims = {
            member: orjson.loads(ConsumerProtocol.METADATA.decode(metadata).user_data)
            for member, *_, metadata in members
        }
        # A member that was away still claims what it had then, so the newest claim comes first.
        newest_first = sorted(claims, key=lambda member: -claims[member]["generation"])
        hands = assign_partitions(
            partitions, {member: claims[member]["partitions"] for member in newest_first}
        )
        return [
            (member, _encode(ConsumerProtocol.ASSIGNMENT, [(self.topic, sorted(hand))], b""))
            for member, hand in hands.items()
        ]

    async def _beat(self, partitions_dealt: int | None) -> None:
        """Keeps the session alive. The member that dealt returns once the topic has more to deal."""
        beats = FEWEST_HEARTBEATS if len(self._dealt) == partitions_dealt else HEARTBEATS_PER_SESSION
        while True:
            for _ in range(beats):
                self._postpone_lapse()
                await asyncio.sleep(until_tick_s(self.session_s / beats))
                async with asyncio.timeout(self.session_s / 2):
                    beat = await self._send(HeartbeatRequest(self.group, self._generation, self._id))
                check(beat.error_code)
            # A count that is slow or fails must not cost the session. It is taken again soon.
            with suppress(OSError, errors.KafkaError):
                async with asyncio.timeout(self.session_s / 4):
                    if partitions_dealt is not None and partitions_dealt != await self._count_partitions():
                        return

    async def _count_partitions(self) -> int:
        return sum(len(found.leaders) for found in (await look_up(self._wire, [self.topic])).values())

    async def _leave(self) -> None:
        if self._wire is None or not self._id:
            return
        # A courtesy: without it, the others take over when the session runs out.
        with suppress(OSError, errors.KafkaError):
            async with asyncio.timeout(LEAVE_TIMEOUT_S):
                # On the other connection, because the usual one may be stuck behind a join.
                await self._wire.send(self._coordinator, LeaveGroupRequest(self.group, self._id))

    async def _send(self, request: object) -> Any:
        assert self._wire is not None
        return await self._wire.send(self._coordinator, request, group=ConnectionGroup.COORDINATION)

    def _disconnect(self) -> None:
        if self._wire is not None:
            self.clients.discard(self._wire)
            self._wire = None

    def _postpone_lapse(self) -> None:
        """Gives everything up unless the coordinator is heard again, since by then others will have it.

        That takes longer than a session, because a join can last one while the group waits for the dead.
        """
        if self._lapse:
            self._lapse.cancel()
        loop = asyncio.get_running_loop()
        self._lapse = loop.call_later(1.5 * self.session_s, self._hand.hold, frozenset[int]())


def _encode(struct: Any, topics: list[Any], user_data: bytes) -> bytes:
    version = 0
    encoded: bytes = struct.SCHEMA.encode((version, topics, user_data))
    return encoded
