"""The Kafka source against a broker with TLS, SASL and ACLs."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer

from loadtest.stack.servers.secure_kafka import SPARE_USER, TEAM_USER, USER
from sublet.adapters.sources.kafka import KafkaSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.runtime.topics import AclRule
from tests.adapters.sources.contract import SourceContract, Subject, outcome, until_it_counts
from tests.adapters.sources.kafka_queue import kafka_queue
from tests.real.test_secure_kafka import jwt, token_server


@pytest.fixture
async def queue(secure_kafka):
    async with kafka_queue(secure_kafka.bootstrap) as made:
        yield made


@pytest.fixture
def login(secure_kafka):
    return {
        "ca.crt": (secure_kafka.secrets / "broker.crt").read_text(),
        "sasl": "scram-sha-512",
        "username": SPARE_USER,
        "password": (secure_kafka.secrets / "password").read_text(),
    }


@pytest.fixture
def subject(secure_kafka, queue, login):
    return Subject(
        "kafka",
        int(secure_kafka.sasl.rpartition(":")[2]),
        lambda port: queue.spec_with(servers=f"127.0.0.1:{port}"),
        queue.put,
        SourceSecret(login),
        SourceSecret(login | {"password": "not-the-password"}),
        (login["password"].strip(), "not-the-password"),
    )


class TestContract(SourceContract):
    pass


async def read(queue, servers, values):
    spec = queue.spec_with(servers=servers)
    async with KafkaSource(spec, SourceSecret(values)) as source:
        return await outcome(source, spec)


def describe(*resources):
    return [AclRule(resource, name, ("Describe",)) for resource, name in resources]


async def test_each_way_to_log_in_works_with_describe_alone(secure_kafka, queue, login):
    secure_kafka.allow(describe(("topic", queue.name), ("group", queue.name)))
    await queue.put(2)
    login, trust = login | {"username": USER}, {"ca.crt": login["ca.crt"]}
    async with token_server(login["password"].strip(), 600) as (url, _):
        ways = [login | {"sasl": name} for name in ("", "PLAIN", "scram_sha256", "SCRAM-SHA-512")]
        ways += [trust | {"token": jwt(600)}, login | {"sasl": "", "oauthTokenEndpointUri": url}]
        assert [await read(queue, secure_kafka.sasl, way) for way in ways] == [2] * len(ways)
    keys = {f"tls.{part}": (secure_kafka.secrets / f"client.{part}").read_text() for part in ("crt", "key")}
    assert await read(queue, secure_kafka.mutual_tls, trust | keys) == 2


async def test_each_failure_to_log_in_names_its_cause(secure_kafka, queue, login):
    trust = {"ca.crt": login["ca.crt"]}
    async with token_server("another", 600) as (url, _):
        for values, reason, words in [
            (trust | {"token": jwt(-30)}, "AccessDenied", "did not accept the OAUTHBEARER login"),
            (login | {"sasl": "", "oauthTokenEndpointUri": url}, "AccessDenied", "no token: status 401"),
            (login | {"ca.crt": "", "tls": "enable"}, "Unreachable", "certificate is not trusted"),
            (login | {"tls": "disable"}, "InvalidAnswer", "expects TLS"),
            (trust, "Unreachable", "or SASL"),
        ]:
            error = await read(queue, secure_kafka.sasl, values)
            assert (error.reason, words in error.message) == (reason, True), error
    assert "client certificate" in (await read(queue, secure_kafka.mutual_tls, trust)).message


async def test_a_missing_acl_is_an_error_that_fails_no_other_pool(secure_kafka, queue, login):
    await queue.create(hidden := f"hidden-{queue.name}")
    secure_kafka.allow(describe(("topic", queue.name), ("group", queue.name)), TEAM_USER)
    await queue.put(1)
    specs = [
        queue.spec_with(servers=secure_kafka.sasl, **changes)
        for changes in ({}, {"group": hidden}, {"topics": (hidden,)})
    ]
    async with KafkaSource(specs[0], SourceSecret(login | {"username": TEAM_USER})) as source:
        count, *errors = await asyncio.gather(*(outcome(source, spec) for spec in specs))
    assert count == 1
    assert [(error.reason, error.message) for error in errors] == [
        ("AccessDenied", f"Kafka has no ACL that allows Describe on the {resource} {hidden}")
        for resource in ("group", "topic")
    ]


async def test_a_marker_is_lag_until_the_topic_may_be_read(secure_kafka, queue, login, monkeypatch):
    monkeypatch.setattr("sublet.adapters.sources.kafka.source.PERIOD_S", 0.5)
    secure_kafka.allow(describe(("topic", queue.name), ("group", queue.name)), TEAM_USER)
    producer = AIOKafkaProducer(bootstrap_servers=queue.bootstrap, transactional_id=queue.name)
    async with producer, producer.transaction():
        await producer.send(queue.name, b"task", partition=0)
    await queue.commit(1)
    spec = queue.spec_with(servers=secure_kafka.sasl)
    async with KafkaSource(spec, SourceSecret(login | {"username": TEAM_USER})) as source:
        await until_it_counts(source, spec, 1)
        secure_kafka.allow([AclRule("topic", queue.name, ("Read",))], TEAM_USER)
        await until_it_counts(source, spec, 0)


async def test_no_reading_fails_when_the_broker_ends_a_session(secure_kafka, queue, login):
    spec = queue.spec_with(servers=secure_kafka.sasl)
    async with KafkaSource(spec, SourceSecret(login)) as source:
        assert await outcome(source, spec) == 0
        (link,) = (broker._link for broker in source._cluster._brokers.values())
        first = link._connection
        async with asyncio.timeout(60):
            while link._connection is first:
                assert await outcome(source, spec) == 0
                await asyncio.sleep(0.2)
