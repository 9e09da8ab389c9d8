"""A consumer group member that reads nothing. Sublet uses groups only to assign shards to processes.

The member speaks the group protocol itself. aiokafka's consumer never says that it has lost touch with its
group, and its sticky assignor keeps one state for all the members in a process.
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
from sublet.adapters.bus.kafka.clients import BrokerClient, ClientFactory
from sublet.adapters.bus.kafka.errors import check, explained, is_retriable
from sublet.adapters.bus.kafka.metadata import look_up
from sublet.adapters.bus.timing import until_tick_s
from sublet.controllers.framework.bus import BusError, Partition

PROTOCOL = "sublet-v1"
# Kafka needs far fewer, but a member learns that another has left only from a heartbeat's response.
HEARTBEATS_PER_SESSION = 12
FEWEST_HEARTBEATS = 4
"""This is enough for a member that has every partition, and so gains none when another leaves."""
LEAVE_TIMEOUT_S = 1


@dataclass
class GroupMember:
    group: str
    topic: str
    session_s: float
    clients: ClientFactory
    _assignment: AssignmentStream = field(default_factory=AssignmentStream)
    _id: str = ""
    _generation: int = -1
    _assigned: frozenset[int] = frozenset()
    _expiry: asyncio.TimerHandle | None = None
    _client: BrokerClient | None = None
    _coordinator: int | None = None

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[AssignmentStream]:
        self._extend_session()
        participation = asyncio.create_task(self._participate())
        try:
            yield self._assignment
        finally:
            participation.cancel()
            try:
                await asyncio.wait([participation])
                await self._leave()
            finally:
                self._disconnect()
                if self._expiry:
                    self._expiry.cancel()

    async def commit(self, positions: Mapping[Partition, int]) -> None:
        if self._client is None:
            raise BusError(f"Group {self.group} is out of reach.")
        topics: dict[str, list[tuple[int, int, str]]] = {}
        for (topic, number), offset in positions.items():
            topics.setdefault(topic, []).append((number, offset, ""))
        retention = OffsetCommitRequest.DEFAULT_RETENTION_TIME
        request = OffsetCommitRequest(self.group, self._generation, self._id, retention, [*topics.items()])
        # This avoids the coordination connection, where it could delay a heartbeat.
        answer = await self._client.send(self._coordinator, request)
        for _, partitions in answer.topics:
            for _, error_code in partitions:
                check(error_code)

    async def _participate(self) -> None:
        try:
            with explained(f"take part in group {self.group}"):
                while True:
                    await self._serve_one_generation()
        except BusError as error:
            self._assignment.fail(error)

    async def _serve_one_generation(self) -> None:
        try:
            if self._client is None:
                await self._connect()
            await self._heartbeat(await self._join())
        except (errors.RebalanceInProgressError, errors.MemberIdRequired):
            self._extend_session()
        except (errors.UnknownMemberIdError, errors.IllegalGenerationError) as error:
            # The group has gone on without this member, so another may have had its partitions.
            self._assignment.assign(frozenset())
            if isinstance(error, errors.UnknownMemberIdError):
                self._id = ""
        except Exception as error:
            if not is_retriable(error):
                raise
            self._disconnect()
            await asyncio.sleep(self.session_s / HEARTBEATS_PER_SESSION)

    async def _connect(self) -> None:
        # The coordinator holds back its answer to a join until every member has joined or is dead.
        client = self._client = await self.clients.broker_client(broker_wait_s=self.session_s)
        # Waiting that long for a frozen broker would let the session expire at the next coordinator.
        async with asyncio.timeout(self.session_s / 3):
            self._coordinator = await client.coordinator_lookup(CoordinationType.GROUP, self.group)
            await client.ready(self._coordinator, group=ConnectionGroup.COORDINATION)

    async def _join(self) -> int | None:
        """Join the next generation. If this member is the group's leader, return the partition count."""
        session_ms = round(self.session_s * 1000)
        owned = orjson.dumps({"generation": self._generation, "partitions": sorted(self._assigned)})
        protocols = [(PROTOCOL, _encode(ConsumerProtocol.METADATA, [self.topic], owned))]
        # With the protocol type "consumer", Kafka's own tools show which member has which partition.
        joined = await self._send(
            JoinGroupRequest(self.group, session_ms, session_ms, self._id, None, "consumer", protocols)
        )
        self._id = joined.member_id or self._id
        check(joined.error_code)

        partitions, assignments = None, []
        if joined.leader_id == self._id:
            partitions = await self._count_partitions()
            assignments = self._assign(partitions, joined.members)
        synced = await self._send(
            SyncGroupRequest(self.group, joined.generation_id, self._id, None, assignments)
        )
        check(synced.error_code)

        assignment = ConsumerProtocol.ASSIGNMENT.decode(synced.member_assignment)
        self._generation = joined.generation_id
        self._assigned = frozenset(number for _, number in assignment.partitions())
        self._assignment.assign(self._assigned)
        return partitions

    def _assign(self, partitions: int, members: list[tuple[Any, ...]]) -> list[tuple[str, bytes]]:
        claims = {
            member: orjson.loads(ConsumerProtocol.METADATA.decode(metadata).user_data)
            for member, *_, metadata in members
        }
        # A member that was away still claims what it had then, so the newest claim comes first.
        newest_first = sorted(claims, key=lambda member: -claims[member]["generation"])
        assignments = assign_partitions(
            partitions, {member: claims[member]["partitions"] for member in newest_first}
        )
        return [
            (member, _encode(ConsumerProtocol.ASSIGNMENT, [(self.topic, sorted(assignment))], b""))
            for member, assignment in assignments.items()
        ]

    async def _heartbeat(self, partitions_assigned: int | None) -> None:
        """Keep the session alive. The group's leader returns, to rebalance, if the topic gains partitions."""
        beats = FEWEST_HEARTBEATS if len(self._assigned) == partitions_assigned else HEARTBEATS_PER_SESSION
        while True:
            for _ in range(beats):
                self._extend_session()
                await asyncio.sleep(until_tick_s(self.session_s / beats))
                async with asyncio.timeout(self.session_s / 2):
                    beat = await self._send(HeartbeatRequest(self.group, self._generation, self._id))
                check(beat.error_code)
            # A slow or failed count must not end the session. The next round counts again.
            with suppress(OSError, errors.KafkaError):
                async with asyncio.timeout(self.session_s / 4):
                    if (
                        partitions_assigned is not None
                        and partitions_assigned != await self._count_partitions()
                    ):
                        return

    async def _count_partitions(self) -> int:
        return sum(len(found.leaders) for found in (await look_up(self._client, [self.topic])).values())

    async def _leave(self) -> None:
        if self._client is None or not self._id:
            return
        # Leaving may fail. The other members then take over when the session expires.
        with suppress(OSError, errors.KafkaError):
            async with asyncio.timeout(LEAVE_TIMEOUT_S):
                # Use the default connection, because the coordination one may be stuck behind a join.
                await self._client.send(self._coordinator, LeaveGroupRequest(self.group, self._id))

    async def _send(self, request: object) -> Any:
        assert self._client is not None
        return await self._client.send(self._coordinator, request, group=ConnectionGroup.COORDINATION)

    def _disconnect(self) -> None:
        if self._client is not None:
            self.clients.discard(self._client)
            self._client = None

    def _extend_session(self) -> None:
        """Give up all partitions unless the coordinator answers in time, since others will have them.

        The limit is over one session, because a join can last a session while the group awaits dead members.
        """
        if self._expiry:
            self._expiry.cancel()
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(1.5 * self.session_s, self._assignment.assign, frozenset[int]())


def _encode(struct: Any, topics: list[Any], user_data: bytes) -> bytes:
    version = 0
    encoded: bytes = struct.SCHEMA.encode((version, topics, user_data))
    return encoded
