"""Finds the broker that leads each partition, and the one that coordinates each group."""

import asyncio
from collections.abc import Collection, Sequence
from typing import TypeAlias

from aiokafka.protocol.coordination import FindCoordinatorRequest_v1
from aiokafka.protocol.metadata import MetadataRequest_v4

from sublet.adapters.sources import SourceError
from sublet.adapters.sources.kafka.broker import LagBroker
from sublet.adapters.sources.kafka.gatherer import Answers, Gatherer, answer_to
from sublet.adapters.sources.kafka.lag import PartitionKey
from sublet.adapters.sources.kafka.link import BrokerAddress, BrokerLink
from sublet.adapters.sources.kafka.login import SecretLogin
from sublet.adapters.sources.kafka.protocol import refusal

Leaders: TypeAlias = dict[PartitionKey, LagBroker]
MOST_BROKERS = 1000
_GROUP_COORDINATOR = 0


class LagCluster:
    def __init__(self, servers: Sequence[BrokerAddress], login: SecretLogin) -> None:
        self._login = login
        self._bootstrap = BrokerLink(servers, login)
        self._brokers: dict[BrokerAddress, LagBroker] = {}
        self._topics = Gatherer(self._look_up_topics)
        self._coordinators = Gatherer(self._find_coordinators)

    def close(self) -> None:
        self._topics.close()
        self._coordinators.close()
        self._bootstrap.close()
        for broker in self._brokers.values():
            broker.close()

    async def leaders_of(self, topics: Collection[str]) -> Leaders:
        answers = await self._topics.ask(topics)
        return {key: broker for topic in topics for key, broker in answer_to(topic, answers).items()}

    async def coordinator_of(self, group: str) -> LagBroker:
        return answer_to(group, await self._coordinators.ask([group]))

    def _broker_at(self, address: BrokerAddress) -> LagBroker:
        """Addresses come and go, so the one that was named longest ago makes room for a new one."""
        broker = self._brokers.pop(address, None) or LagBroker(BrokerLink([address], self._login))
        if len(self._brokers) >= MOST_BROKERS:
            self._brokers.pop(next(iter(self._brokers))).close()
        self._brokers[address] = broker
        return broker

    async def _look_up_topics(self, names: Collection[str]) -> Answers[str, Leaders]:
        request = MetadataRequest_v4(topics=list(names), allow_auto_topic_creation=False)
        response = await self._bootstrap.send(request)
        if len(response.brokers) > MOST_BROKERS:
            raise SourceError("InvalidAnswer", f"Kafka names more than {MOST_BROKERS} brokers")
        brokers = {node: self._broker_at((host, port)) for node, host, port, _ in response.brokers}
        answers: dict[str, Leaders | SourceError] = {}
        for error_code, topic, _, partitions in response.topics:
            leaders = {(topic, n): brokers[leader] for _, n, leader, *_ in partitions if leader in brokers}
            if error_code:
                answers[topic] = refusal(error_code, f"the topic {topic}")
            # Partitions are numbered from zero, so a gap is one that was left out.
            elif not leaders or leaders.keys() != {(topic, number) for number in range(len(partitions))}:
                answers[topic] = SourceError("Incomplete", f"a partition of the topic {topic} has no leader")
            else:
                answers[topic] = leaders
        return answers

    async def _find_coordinators(self, groups: Collection[str]) -> Answers[str, LagBroker]:
        requests = (FindCoordinatorRequest_v1(group, _GROUP_COORDINATOR) for group in groups)
        responses = await asyncio.gather(*map(self._bootstrap.send, requests))
        return {
            group: refusal(response.error_code, f"the group {group}")
            if response.error_code
            else self._broker_at((response.host, response.port))
            for group, response in zip(groups, responses, strict=True)
        }
