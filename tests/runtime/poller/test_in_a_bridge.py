import asyncio

import pytest
import yaml
from click.testing import CliRunner

from loadtest.stack.documents import document
from loadtest.stack.virtual_time import clock, until
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.sources import Reading, SourceError
from sublet.api.envelope import decode
from sublet.api.policy.sources import SourceSpec
from sublet.cli.commands.bridge import bridge
from sublet.controllers.framework.bus import BusError, ForbiddenError, Partition
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.bridge import Bridge, bridge_for_file
from tests.adapters.bus.steps import stored
from tests.runtime.poller.stand_in import source
from tests.runtime.virtual_time import in_virtual_time


def write_pools(path, *sources, read_by="bridge"):
    spec = {"tenant": "a", "targetRef": {"name": "w"}, "sources": list(sources), "sourcesReadBy": read_by}
    path.write_text(yaml.safe_dump(document("Pool", "p", **spec)))
    return path


def from_flags(own_topic=False):
    spec = SourceSpec.model_validate(source("q", interval=15))
    return Bridge(lambda: [PolledPool("a", "p", "", (spec,), own_topic, counts_only=True)], None)


@pytest.mark.parametrize(("own_topic", "topic"), [(False, "sublet.queue-depth"), (True, "sublet.tenant.a")])
@in_virtual_time
async def test_with_flags_nothing_is_published_while_the_source_fails_and_the_log_says_why_once(
    queues, caplog, own_topic, topic
):
    bus, running = MemoryBus(clock), [1, 1, None, None, None, 2]
    topics = await ensure_topics(bus, Topics(partitions=1))
    await bus.create([topics.own("a")])

    async def read():
        if (value := running.pop(0)) is None:
            raise SourceError("Unreachable", "it is away")
        return Reading(9, value)

    queues.answers["q"] = read
    running_bridge = asyncio.create_task(from_flags(own_topic).run(bus, topics, clock))
    await until(lambda: not running, 120, every_s=1)
    await asyncio.sleep(1)
    running_bridge.cancel()

    records = await stored(bus, Partition(topic, 0))
    assert [decode(record.value).event.running for record in records] == [1, 1, 2]
    assert records[2].time - records[1].time == pytest.approx(4 * 15, abs=0.1)
    assert caplog.text.count("is unknown: it is away") == 1


async def test_a_missing_topic_fails_at_once():
    with pytest.raises(BusError, match=r"typo\.queue-depth does not exist"):
        await from_flags().run(MemoryBus(), Topics("typo"))


@in_virtual_time
async def test_a_missing_permission_ends_the_bridge(queues):
    async def refuse(records):
        raise ForbiddenError("Write is missing.")

    topics = await ensure_topics(bus := MemoryBus(clock), Topics(partitions=1))
    bus.send = refuse
    with pytest.raises(ForbiddenError):
        await from_flags().run(bus, topics, clock)


@in_virtual_time
async def test_it_follows_its_file_and_a_mounted_secret(queues, tmp_path):
    (mount := tmp_path / "secrets/queue").mkdir(parents=True)
    (mount / "..data").mkdir()
    (mount / "..data/password").write_text("wrong\n")
    (mount / "password").symlink_to("..data/password")
    queues.password = "right"
    queues.answers.update(one=Reading(1), two=Reading(20))
    first = source("one", secretRef={"name": "queue"})
    path = write_pools(tmp_path / "pools.yaml", first)
    topics = await ensure_topics(bus := MemoryBus(clock), Topics(partitions=1))

    async def latest():
        await asyncio.sleep(4)
        return decode((await stored(bus, Partition("sublet.queue-depth", 0)))[-1].value).event

    running = asyncio.create_task(
        bridge_for_file(path, mount.parent, own_topic=False).run(bus, topics, clock)
    )
    assert (await latest()).failure.reason == "AccessDenied"
    (mount / "password").write_text("right\n")
    assert (await latest()).failure is None
    assert queues.clients[0].secret.may_use_own_identity
    write_pools(path, first, source("two", secretRef={"name": "queue"}))
    assert (await latest()).waiting == 21
    running.cancel()


@pytest.mark.parametrize(
    ("read_by", "flags", "message"),
    [
        ("sublet", [], "sourcesReadBy: bridge"),
        ("bridge", [], "the Secret queue needs --secrets"),
        ("bridge", ["--waiting=up"], "--waiting cannot be used with --pools"),
    ],
)
def test_a_wrong_start_names_its_cause(tmp_path, read_by, flags, message):
    path = write_pools(tmp_path / "pools.yaml", source("q", secretRef={"name": "queue"}), read_by=read_by)
    result = CliRunner().invoke(bridge, [f"--pools={path}", "--kafka=127.0.0.1:1", *flags])
    assert result.exit_code
    assert message in f"{result.output}{result.exception}"
