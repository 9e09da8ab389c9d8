"""Which members of a group the Kafka source calls busy. These tests need no server."""

from sublet.adapters.sources import UNKNOWN_CONSUMER, Consumer
from sublet.adapters.sources.kafka import cluster
from sublet.adapters.sources.kafka.broker import LagBroker
from sublet.adapters.sources.kafka.lag import GroupDescription, LagMember
from sublet.adapters.sources.kafka.markers import LogScan
from sublet.adapters.sources.kafka.source import KafkaSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import KafkaLag


async def test_the_owner_of_a_partition_with_lag_stays_busy_through_a_rebalance(monkeypatch):
    ends = {("work", 0): 5, ("work", 1): 0}
    group = GroupDescription(tuple(LagMember((f"pod-{key[1]}",), "", frozenset([key])) for key in ends))

    def answering(answer):
        async def request(*arguments):
            return {key: answer(key) for key in arguments[-1]}

        return request

    monkeypatch.setattr(LagBroker, "_offsets", answering(ends.get))
    monkeypatch.setattr(LagBroker, "_commits", answering(lambda key: 0))
    monkeypatch.setattr(LagBroker, "_scans", answering(lambda key: LogScan(0, has_record=True)))
    monkeypatch.setattr(LagBroker, "_groups", answering(lambda name: group))
    broker = LagBroker(None)
    broker.starts = type(broker.starts)(answering(lambda key: 0))
    monkeypatch.setattr(cluster.LagCluster, "_find_coordinators", answering(lambda name: broker))
    monkeypatch.setattr(
        cluster.LagCluster, "_look_up_topics", answering(lambda _: dict.fromkeys(ends, broker))
    )

    queue, busy = KafkaLag(servers="127.0.0.1:9", group="g", topics=("work",)), Consumer(("pod-0",), "", True)
    async with KafkaSource(queue, SourceSecret()) as source:
        assert (await source.read(queue)).consumers == (busy, Consumer(("pod-1",), "", False))
        group = GroupDescription(is_rebalancing=True)
        for _ in range(2):
            assert (await source.read(queue)).consumers == (busy, UNKNOWN_CONSUMER)
