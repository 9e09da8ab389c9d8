"""What a broker can make the Kafka source spend. These tests need no server."""

import re
from types import SimpleNamespace

import pytest
from aiokafka.errors import SaslAuthenticationFailed

from sublet.adapters.bus.kafka.internals import WaryConnection
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.kafka import cluster
from sublet.adapters.sources.kafka.login import SecretLogin
from sublet.adapters.sources.secret import SourceSecret


async def proof_after(iterations):
    login = SecretLogin(SourceSecret({"sasl": "scram-sha-256", "username": "a", "password": "b"}))
    scram = WaryConnection("127.0.0.1", 9, **login.options).authenticator_scram()
    first, _ = await scram.step(None)
    nonce = re.search(rb",r=(.*)", first)[1]
    return (await scram.step(b"r=%bx,s=c2FsdA==,i=%d" % (nonce, iterations)))[0]


async def test_a_broker_cannot_keep_sublet_hashing_a_password():
    assert b",p=" in await proof_after(4096)
    with pytest.raises(SaslAuthenticationFailed):
        await proof_after(100_000)


async def test_only_the_brokers_that_were_named_last_are_remembered(monkeypatch):
    monkeypatch.setattr(cluster, "MOST_BROKERS", 2)
    kafka = cluster.LagCluster([("127.0.0.1", 9)], SecretLogin(SourceSecret()))

    async def leader_among(*ports):
        async def send(link, request):
            brokers = [(node, "127.0.0.1", port, None) for node, port in enumerate(ports)]
            return SimpleNamespace(brokers=brokers, topics=[(0, "work", False, [(0, 0, 0)])])

        monkeypatch.setattr(cluster.BrokerLink, "send", send)
        return (await kafka.leaders_of(["work"]))["work", 0]

    steady, passing = await leader_among(1), await leader_among(2)
    assert await leader_among(1, 3) is steady
    assert await leader_among(2) is not passing
    with pytest.raises(SourceError, match="more than 2 brokers"):
        await leader_among(1, 2, 3)
