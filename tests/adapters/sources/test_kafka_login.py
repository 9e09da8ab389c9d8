"""The Kafka source's SCRAM login, with no server."""

import re

import pytest
from aiokafka.errors import SaslAuthenticationFailed

from sublet.adapters.bus.kafka.internals import WaryConnection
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
