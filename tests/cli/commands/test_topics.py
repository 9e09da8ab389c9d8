"""Where `sublet topics` and the doctor learn which tenants have their own topic."""

import asyncio
import secrets

import pytest
import yaml

from loadtest.stack.process import refusing_address
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.api.envelope import encode
from sublet.cli.doctor.checks.topics import KafkaSnapshot, check_topics
from sublet.controllers.framework.bus import Outgoing
from sublet.runtime.topics import Topics
from tests.cli.doctor.running import doctor, kinds_of, text_of
from tests.command import sublet
from tests.history.events import at, policy_with


def test_print_has_the_own_topics_of_a_policy_and_of_names_each_with_one_literal_acl(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(policy_with(a="ownTopic: true"))
    plain = yaml.safe_load(sublet("topics", "--print").stdout)

    order = yaml.safe_load(sublet("topics", "--print", f"--policy={policy}", "--tenant=a-b").stdout)

    added = [each["name"] for each in order["topics"] if each not in plain["topics"]]
    assert added == ["sublet.tenant.a", "sublet.tenant.a-b"]
    assert order["acls"] == plain["acls"]
    assert order["tenantAcls"] == [
        {"tenant": tenant, "resource": "topic", "name": f"sublet.tenant.{tenant}", "operations": ["Write"]}
        for tenant in ("a", "a-b")
    ]


def test_print_contacts_nothing_that_only_the_environment_names(monkeypatch, tmp_path):
    with refusing_address() as address:
        monkeypatch.setenv("SUBLET_KAFKA", address)
        monkeypatch.setenv("SUBLET_KUBECONFIG", str(tmp_path / "missing"))
        assert sublet("topics", "--print").stderr == ""


@pytest.mark.parametrize(("name", "cause"), [("A_b", "not a Tenant's name"), ("a" * 236, "249 characters")])
def test_a_name_that_gives_no_topic_is_refused(name, cause):
    assert cause in sublet("topics", "--print", f"--tenant={name}", status=2).stderr


def test_the_doctor_finds_an_own_topic_that_is_missing_or_unfit():
    topics = Topics()
    found = {each.name: each for each in topics.needed(["fit"])}
    found["sublet.tenant.unfit"] = topics.own("unfit")._replace(compacted=True)

    findings = list(check_topics(KafkaSnapshot(topics, found, {}, ["fit", "gone", "unfit"], True)))

    assert kinds_of(findings) == ["error TopicMissing", "error TopicUnfit"]
    assert "sublet topics --tenant gone" in text_of(findings)


def test_with_only_kafka_the_events_name_the_tenants(kafka, monkeypatch):
    topics = Topics(f"test-{secrets.token_hex(4)}", partitions=1)
    flags = (f"--kafka={kafka.bootstrap}", f"--topic-prefix={topics.prefix}")
    monkeypatch.setattr("sublet.cli.doctor.read_kafka.SILENT_AFTER_S", 0.1)

    async def announce():
        async with KafkaBus(KafkaSettings(kafka.bootstrap)) as bus:
            await bus.create(topics.public())
            event = at(0, "reservation", reserved={}, inForce={}, ownTopic=True)
            await bus.send([Outgoing(f"{topics.prefix}.reservation", encode(event))])

    asyncio.run(announce())

    assert "warning TopicMissing" in kinds_of(doctor("--kafka-only", *flags))
    assert topics.of_tenant("a") in sublet("topics", "--print", *flags).stdout
    states = dict(line.split() for line in sublet("topics", *flags).stdout.splitlines())
    assert states[topics.of_tenant("a")] == "created"
    assert "warning TopicMissing" not in kinds_of(doctor("--kafka-only", *flags))
