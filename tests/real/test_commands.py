import asyncio
import secrets
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from loadtest.stack.process import LOOPBACK, free_port, refusing_address
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.servers.sublet import SUBLET, sublet_server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import Topic


def sublet(*arguments):
    return subprocess.run([*SUBLET, *arguments], capture_output=True, text=True, timeout=60)


def states_in(result):
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines())


@pytest.fixture
def prefix():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def bus(kafka, prefix):
    return f"--kafka={kafka.bootstrap}", f"--topic-prefix={prefix}"


def test_topics_are_created_once_and_a_check_creates_none(bus, prefix):
    before = sublet("topics", *bus, "--check")
    creation = sublet("topics", *bus, "--partitions=1")
    after = sublet("topics", *bus, "--check")

    assert (before.returncode, set(states_in(before).values())) == (1, {"is missing"})
    assert (creation.returncode, set(states_in(creation).values())) == (0, {"created"})
    assert (after.returncode, set(states_in(after).values())) == (0, {"ok"})
    assert {f"{prefix}.task-submitted", f"{prefix}.journal.ledger"} <= states_in(after).keys()


def test_a_compacted_topic_is_reported_and_nothing_runs_on_it(kafka, bus, prefix):
    async def create():
        async with KafkaBus(KafkaSettings(kafka.bootstrap)) as admin:
            await admin.create([Topic(f"{prefix}.task-finished", 1, 3600, compacted=True)])

    asyncio.run(create())

    listing, run = sublet("topics", *bus, "--partitions=1"), sublet("run", "scaler", *bus)

    assert (listing.returncode, run.returncode) == (1, 1)
    assert "cleanup.policy=delete" in states_in(listing)[f"{prefix}.task-finished"]
    assert run.stderr.startswith(f"Topic {prefix}.task-finished is compacted")


@pytest.mark.parametrize("command", [["run", "scaler"], ["topics"]], ids=" ".join)
def test_an_unreachable_kafka_gives_one_line_and_status_1(command):
    with refusing_address() as address:
        result = sublet(*command, f"--kafka={address}")

    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"Could not connect to {address}")


async def test_sigterm_ends_it_quietly_with_status_0_and_leaves_the_workers(rig_up):
    async with rig_up(Layout({"app-a": 2}, grace_s=1, processes=[SERVICES])) as rig:
        rig.applications["app-a"].submit(2)
        await rig.until_busy({"app-a": 2})
        process = rig.installation.processes["scaler"]

        await asyncio.to_thread(process.stop)

        assert process.exit_status == 0
        assert [line for line in process.log.read_text().splitlines() if " INFO sublet." not in line] == []
        assert rig.recorder.bound() == {"app-a": 2}


def status_of(port, path):
    with closing(HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_probes_say_alive_throughout_and_ready_once_started_on_a_standby_too(kafka, bus, tmp_path):
    def scaler(port):
        health, log = f"--health={LOOPBACK}:{port}", tmp_path / f"scaler-{port}.log"
        return sublet_server(
            "run", "scaler", *bus, health, log=log, ready=lambda: status_of(port, "/healthz") == 200
        )

    def statuses():
        return {status_of(port, path) for port in ports for path in ("/healthz", "/readyz")}

    ports = free_port(), free_port()
    with ExitStack() as undo:
        undo.callback(kafka.server.thaw)
        kafka.server.freeze()
        first = undo.enter_context(scaler(ports[0]))
        assert status_of(ports[0], "/readyz") == 503

        kafka.server.thaw()
        first.wait_until(lambda: status_of(ports[0], "/readyz") == 200)
        second = undo.enter_context(scaler(ports[1]))
        second.wait_until(lambda: "Standing by" in first.log.read_text() + second.log.read_text())
        assert statuses() == {200}

        kafka.server.freeze()
        second.wait_until(lambda: "Input is stale" in first.log.read_text() + second.log.read_text())
        assert statuses() == {200}
