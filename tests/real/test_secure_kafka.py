"""Against a broker with TLS, SASL and ACLs, which ends every SASL session after a few seconds."""

import asyncio
import base64
import json
import os
import re
import secrets
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from subprocess import PIPE
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from loadtest.benchmarks.story import Story, layout
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import running_rig
from loadtest.stack.rigs.topics import cloud_event
from loadtest.stack.servers.http import http_stand_in
from loadtest.stack.servers.secure_kafka import SESSION_S, SPARE_USER, TEAM_USER, USER
from loadtest.stack.servers.sublet import SUBLET
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.bus.kafka.oauth import ClientCredentials
from sublet.adapters.bus.kafka.settings import Account, PasswordLogin, TokenLogin
from sublet.adapters.credentials import Tls
from sublet.controllers.framework.bus import ForbiddenError, Outgoing, Partition
from sublet.runtime.topics import AclRule, Topics
from tests.adapters.bus.steps import next_assignment, put, take, values
from tests.cli.doctor.running import doctor, kinds_of
from tests.real.story_checks import check_story
from tests.repository import ROOT


@pytest.fixture(scope="module")
def made(secure_kafka):
    """A prefix with the topics and the ACLs that `sublet topics --print` asks for."""

    async def administer():
        order = await create_topics(secure_kafka, "made")
        secure_kafka.allow(AclRule(**acl) for acl in order["acls"])

    asyncio.run(administer())
    return "made"


@pytest.fixture
def password(secure_kafka):
    return (secure_kafka.secrets / "password").read_text().strip()


@pytest.fixture
def trust(secure_kafka):
    return Tls(secure_kafka.secrets / "broker.crt")


@pytest.fixture
def scram(secure_kafka, password):
    return {
        "KAFKA": secure_kafka.sasl,
        "KAFKA_CA_FILE": secure_kafka.secrets / "broker.crt",
        "KAFKA_SASL": "scram-sha-512",
        "KAFKA_USERNAME": USER,
        "KAFKA_PASSWORD": password,
    }


NO_SASL = {"KAFKA_SASL": "", "KAFKA_USERNAME": "", "KAFKA_PASSWORD": ""}


async def sublet(*arguments, **variables):
    environment = os.environ | {f"SUBLET_{name}": str(value) for name, value in variables.items()}
    process = await asyncio.create_subprocess_exec(
        *SUBLET, *arguments, env=environment, stdout=PIPE, stderr=PIPE
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(), 60)
    finally:
        if process.returncode is None:
            process.kill()
    return SimpleNamespace(status=process.returncode, out=out.decode(), err=err.decode())


async def create_topics(broker, prefix):
    order = yaml.safe_load((await sublet("topics", "--print", "--partitions=1", TOPIC_PREFIX=prefix)).out)
    async with AsyncExitStack() as undo:
        admin = AIOKafkaAdminClient(bootstrap_servers=broker.bootstrap)
        undo.push_async_callback(admin.close)
        await admin.start()
        await admin.create_topics(
            [
                NewTopic(each["name"], each["partitions"], 1, topic_configs=each["config"])
                for each in order["topics"]
            ]
        )
    async with KafkaBus(KafkaSettings(broker.bootstrap)) as bus:
        await bus.create([*Topics(prefix).public(), *Topics(prefix).internal()])  # Waits for their leaders.
    return order


def jwt(lifetime_s):
    claims = {"sub": USER, "iat": time.time() - 60, "exp": time.time() + lifetime_s}
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims)]
    return b".".join([*parts, b""]).decode().replace("=", "")


@asynccontextmanager
async def token_server(password, lifetime_s):
    issued = []

    async def issue(request):
        is_known = (
            request.headers["Authorization"]
            == f"Basic {base64.b64encode(f'{USER}:{password}'.encode()).decode()}"
        )
        if not is_known or (await request.post())["grant_type"] != "client_credentials":
            return web.json_response({"error": request.headers["Authorization"]}, status=401)
        issued.append(jwt(lifetime_s))
        return web.json_response({"access_token": issued[-1], "expires_in": lifetime_s})

    async with http_stand_in(issue, "POST /token") as url:
        yield f"{url}/token", issued


@pytest.mark.parametrize(
    "way", ["plain", "scram-sha-256", "scram-sha-512", "token file", "token server", "mutual TLS"]
)
async def test_each_way_to_log_in_connects(secure_kafka, made, scram, password, tmp_path, way):
    (tmp_path / "token").write_text(jwt(600))
    async with token_server(password, 600) as (url, _):
        changes = {
            "token file": NO_SASL | {"KAFKA_SASL": "oauthbearer", "KAFKA_TOKEN_FILE": tmp_path / "token"},
            "token server": {"KAFKA_SASL": "oauthbearer", "KAFKA_OAUTH_URL": url},
            "mutual TLS": NO_SASL
            | {
                "KAFKA": secure_kafka.mutual_tls,
                "KAFKA_CERT_FILE": secure_kafka.secrets / "client.crt",
                "KAFKA_KEY_FILE": secure_kafka.secrets / "client.key",
            },
        }.get(way, {"KAFKA_SASL": way})
        result = await sublet("topics", "--check", TOPIC_PREFIX=made, **scram | changes)

    assert (result.status, result.err) == (0, "")
    assert {line.split()[1] for line in result.out.splitlines()} == {"ok"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wrong password", "did not accept the SCRAM-SHA-512 password of sublet"),
        ("wrong plain password", "did not accept the PLAIN password of sublet"),
        ("wrong client secret", "gave sublet no token: status 401"),
        ("expired token", "did not accept the token"),
        ("untrusted certificate", "certificate is not trusted"),
        ("no TLS", "expects TLS"),
        ("no SASL", "or SASL"),
        ("no client certificate", "a client certificate"),
    ],
)
async def test_a_failure_to_connect_gives_one_line_with_its_cause_and_no_secret(
    secure_kafka, made, scram, password, tmp_path, fault, cause
):
    wrong, token = secrets.token_hex(), jwt(-30)
    (tmp_path / "token").write_text(token)
    async with token_server(password, 600) as (url, _):
        changes = {
            "wrong password": {"KAFKA_PASSWORD": wrong},
            "wrong plain password": {"KAFKA_PASSWORD": wrong, "KAFKA_SASL": "plain"},
            "wrong client secret": {
                "KAFKA_PASSWORD": wrong,
                "KAFKA_SASL": "oauthbearer",
                "KAFKA_OAUTH_URL": url,
            },
            "expired token": NO_SASL | {"KAFKA_SASL": "oauthbearer", "KAFKA_TOKEN_FILE": tmp_path / "token"},
            "untrusted certificate": {"KAFKA_CA_FILE": "", "KAFKA_TLS": "true"},
            "no TLS": {"KAFKA_CA_FILE": ""},
            "no SASL": NO_SASL,
            "no client certificate": NO_SASL | {"KAFKA": secure_kafka.mutual_tls},
        }[fault]
        result = await sublet("run", "intake", TOPIC_PREFIX=made, **scram | changes)

    [line] = result.err.splitlines()
    assert result.status == 1
    assert line.startswith("Could not connect to")
    assert cause in line
    assert [secret for secret in (password, wrong, token, "Basic") if secret in line] == []


@pytest.mark.parametrize(
    "lacking",
    [(each.resource, name) for each in Topics().permissions() for name in each.operations],
    ids=" ".join,
)
async def test_each_permission_is_needed_and_its_lack_gives_one_line_that_names_the_place(
    secure_kafka, lacking
):
    prefix = f"without-{'-'.join(lacking)}"
    await create_topics(secure_kafka, prefix)
    secure_kafka.allow(
        replace(each, operations=[name for name in each.operations if (each.resource, name) != lacking])
        for each in Topics(prefix).permissions()
    )

    result = await sublet("run", "intake", *secure_kafka.scram_flags(), TOPIC_PREFIX=prefix)

    [line] = result.err.splitlines()
    assert result.status == 1
    assert "a permission is missing" in line
    assert (f"group {prefix}.leaders.intake" if lacking[0] == "group" else f"{prefix}.") in line


def test_the_doctor_needs_no_more_than_sublets_acls_and_names_their_lack(secure_kafka, made, monkeypatch):
    monkeypatch.setattr("sublet.cli.doctor.read_kafka.SILENT_AFTER_S", 0.1)
    flags = ("--kafka-only", *secure_kafka.scram_flags())
    assert kinds_of(doctor(*flags, f"--topic-prefix={made}")) == ["error NoLeader", "warning NotReplicated"]
    assert kinds_of(doctor(*flags, "--topic-prefix=forbidden")) == ["error AclMissing"]


def test_the_docs_list_the_permissions_that_these_tests_grant():
    page = (ROOT / "docs/how-to/connect-to-kafka.md").read_text()

    rows = re.findall(r"^\| (Topic|Group) \| `(.+?)` \| (.+?) \|", page, re.MULTILINE)

    assert [
        AclRule(kind.lower(), prefix, tuple(names.split(", "))) for kind, prefix, names in rows
    ] == Topics().permissions()


async def test_tokens_are_renewed_and_the_bus_goes_on_as_the_broker_ends_each_session(
    secure_kafka, made, trust, password
):
    partition, sent, read = Partition(f"{made}.internal.replies", 0), [], []
    async with token_server(password, lifetime_s=3) as (url, issued):
        login = TokenLogin(ClientCredentials(url, Account(USER, password)).token)
        async with (
            asyncio.timeout(60),
            KafkaBus(KafkaSettings(secure_kafka.sasl, trust, login)) as bus,
            bus.join_group(f"{made}.leaders.test", partition.topic) as member,
            bus.read({partition: 0}) as reader,
        ):
            assignment = await next_assignment(member)
            change = asyncio.ensure_future(anext(member))
            # Only a new connection asks for a token, so each one shows that a session was ended.
            while len(issued) < 4:
                sent.append(b"%d" % len(sent))
                await put(bus, partition, sent[-1])
                read += await take(reader, 1)
            is_unchanged = change.cancel()

    assert values(read) == sent
    assert (assignment, is_unchanged) == ({0}, True)


async def test_a_reader_goes_on_after_its_password_is_rotated_in_place(
    secure_kafka, made, trust, password, tmp_path
):
    partition, file, sent, read = Partition(f"{made}.internal.asks", 0), tmp_path / "password", [], []
    file.write_text(password)
    login = PasswordLogin("SCRAM-SHA-256", Account(SPARE_USER, file))
    async with (
        KafkaBus(KafkaSettings(secure_kafka.bootstrap)) as writer,
        KafkaBus(KafkaSettings(secure_kafka.sasl, trust, login)) as bus,
        bus.read({partition: 0}) as reader,
    ):
        await asyncio.to_thread(secure_kafka.change_spare_password, "rotated")
        file.write_text("rotated")
        old_sessions_end_by = time.monotonic() + SESSION_S + 1
        while time.monotonic() < old_sessions_end_by:
            sent.append(b"%d" % len(sent))
            await put(writer, partition, sent[-1])
            read += await take(reader, 1)

    assert values(read) == sent


async def test_the_story_passes_over_scram_and_tls_with_the_least_permissions(
    secure_kafka, control_plane, password, tmp_path
):
    # The grace outlasts a session, so every connection is ended in the middle of it.
    async with running_rig(
        secure_kafka, control_plane, layout(cores=100, grace_s=2 * SESSION_S + 2), tmp_path
    ) as rig:
        await (story := Story(rig)).play()

    check_story(story)
    logs = "".join(process.log.read_text() for process in rig.installation.processes.values())
    assert password not in logs


async def test_one_acl_proves_who_speaks_for_a_tenant(secure_kafka, control_plane, trust, password, tmp_path):
    # One name begins with the other, so a prefixed ACL would let the team speak for both.
    shape = Layout({"a": 2, "a-b": 2}, grace_s=30, processes=[SERVICES], own_topics=("a", "a-b"))
    team = KafkaBus(
        KafkaSettings(secure_kafka.sasl, trust, PasswordLogin("SCRAM-SHA-256", Account(TEAM_USER, password)))
    )
    async with running_rig(secure_kafka, control_plane, shape, tmp_path) as rig, team:
        prefix = rig.installation.name
        sublets = (*secure_kafka.scram_flags(), f"--topic-prefix={prefix}")

        async def submit(topic, tenant, task, source="team"):
            event = cloud_event("task-submitted", source, {"tenant": tenant, "task": task})
            await team.send([Outgoing(f"{prefix}.{topic}", json.dumps(event).encode())])

        # Sublet may create no topic here, so the administrator does.
        order = ("topics", f"--topic-prefix={prefix}", f"--policy={tmp_path / 'policy.yaml'}")
        _, printed = await asyncio.gather(
            sublet(*order, KAFKA=secure_kafka.bootstrap), sublet(*order, "--print")
        )
        [acl] = [each for each in yaml.safe_load(printed.out)["tenantAcls"] if each["tenant"] == "a"]
        left_over = AclRule("topic", f"{prefix}.task-submitted", ("Write",))
        secure_kafka.allow(
            [AclRule(acl["resource"], acl["name"], acl["operations"])], TEAM_USER, literal=True
        )

        await submit("tenant.a", "a-b", "through its own topic")
        await submit("tenant.a", "a", "honest")
        await rig.until("a has a worker", lambda: rig.recorder.bound()["a"] == 1)
        with pytest.raises(ForbiddenError):
            await submit("tenant.a-b", "a-b", "through the other's topic")

        secure_kafka.allow([left_over], TEAM_USER, literal=True)
        await submit("task-submitted", "a-b", "through a shared topic")
        await submit("task-submitted", "a-b", "as if by Sublet", source="sublet/ledger")
        letters = rig.recorder.events["dead-letter"]
        await rig.until("both forgeries are refused", lambda: len(letters) >= 2)
        # A task from the real owner shows that the tenant can be scaled, and by how much it then is.
        rig.applications["a-b"].submit(1)
        await rig.until_busy({"a-b": 1})
        recorded, status = await asyncio.gather(
            sublet("record", *sublets), sublet("status", "--json", *sublets)
        )

    assert (recorded.status, status.status) == (0, 0), recorded.err + status.err
    events = [json.loads(line) for line in recorded.out.splitlines()]
    tasks = {(e["data"]["tenant"], e["data"]["task"]) for e in events if "task-submitted" in e["type"]}
    assert tasks == {("a", "honest"), ("a-b", "task-1")}
    assert sorted(each["data"]["reason"] for each in letters) == ["WrongTenant", "WrongTopic"]
    pools = {each["tenant"]: each for each in json.loads(status.out)["pools"]}
    assert (pools["a-b"]["workers"], pools["a-b"]["waiting"]) == (1, 0)
