import asyncio
import json
import secrets
import ssl
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.process import refusing_address
from loadtest.stack.rigs.topics import Topics as PublicTopics
from loadtest.stack.servers import prometheus as stack
from loadtest.stack.servers.http import http_stand_in
from loadtest.stack.servers.sublet import sublet_server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.credentials import Tls
from sublet.adapters.sources import SourceError, TaskCounts
from sublet.adapters.sources.prometheus import PrometheusSource
from sublet.api.envelope import decode
from sublet.controllers.framework.bus import BusError, Partition, Topic
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.bridge import Bridge
from tests.adapters.bus.steps import stored
from tests.runtime.virtual_time import clock, in_virtual_time

SEVEN = {"status": "success", "data": {"resultType": "scalar", "result": [0, "7"]}}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with stack.prometheus(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


async def count(url, query, ca_file=None):
    async with PrometheusSource(url, query, None, Tls(ca_file)) as source:
        return (await source.read()).waiting


@asynccontextmanager
async def answering(handler, ssl=None):
    async with http_stand_in(handler, "POST /api/v1/query", ssl) as url:
        yield f"{url}/"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("vector(7)", 7),
        ("3 + 4", 7),
        ("vector(0)", 0),
        ("vector(0.2)", 1),
        ('label_replace(vector(5), "a", "&query=1 %20 + é", "", "") # &query=2', 5),
    ],
)
async def test_one_number_is_a_count(prometheus, query, expected):
    assert await count(prometheus, query) == expected


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("no_such_metric", "matches no series"),
        ("vector(0) / 0", "NaN"),
        ("vector(-0.5)", "negative"),
        ("vector(1) / 0", "too large"),
        ('vector(1) or label_replace(vector(2), "a", "b", "", "")', "several series"),
        ("vector(1)[5m:1m]", "does not give a number"),
        ("sum(", "parse error"),
    ],
)
async def test_anything_else_is_no_count(prometheus, query, why):
    with pytest.raises(SourceError, match=why):
        await count(prometheus, query)


async def test_a_server_that_is_away_is_no_count():
    with refusing_address() as address, pytest.raises(SourceError, match="did not answer"):
        await count(f"http://{address}", "up")


@pytest.mark.parametrize(
    ("status", "text", "why"),
    [
        (401, "Unauthorized", "status 401"),
        (200, "[]", "no result"),
        (200, json.dumps(SEVEN | {"warnings": ["a store is away"]}), "incomplete: a store is away"),
    ],
)
async def test_a_refusal_or_a_partial_answer_is_no_count(status, text, why):
    async def answer(_):
        return web.Response(status=status, text=text)

    async with answering(answer) as url:
        with pytest.raises(SourceError, match=why):
            await count(url, "up")


async def test_the_token_is_read_for_each_query_and_goes_only_to_a_trusted_server(tmp_path):
    certificate, key, token, seen = tmp_path / "crt", tmp_path / "key", tmp_path / "token", []
    write_self_signed(certificate, key)
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
    token.write_text("first\n")

    async def answer(request):
        seen.append(request.headers["Authorization"])
        return web.json_response(SEVEN)

    async with (
        answering(answer, ssl=context) as url,
        PrometheusSource(url, "up", None, Tls(certificate), token) as trusting,
        PrometheusSource(url, "up", None, Tls(), token) as wary,
    ):
        await trusting.read()
        token.write_text("second\n")
        await trusting.read()
        with pytest.raises(SourceError, match="certificate"):
            await wary.read()

    assert seen == ["Bearer first", "Bearer second"]


async def test_waiting_tasks_are_counted_first_and_a_missing_second_count_fails_the_read():
    queries = []

    async def answer(request):
        queries.append((await request.post())["query"])
        return web.json_response(SEVEN) if len(queries) < 4 else web.Response(status=503)

    async with answering(answer) as url, PrometheusSource(url, "waiting", "running", Tls()) as source:
        assert await source.read() == (7, 7)
        with pytest.raises(SourceError, match="status 503"):
            await source.read()

    assert queries == ["waiting", "running"] * 2


@in_virtual_time
async def test_while_the_source_fails_nothing_is_published_and_the_log_says_why_once(caplog):
    bus, running, done = MemoryBus(clock), [1, None, None, None, 2], asyncio.Event()
    topics = await ensure_topics(bus, Topics(partitions=1))

    async def read():
        if not running:
            done.set()
            await asyncio.Future()
        if (value := running.pop(0)) is None:
            raise SourceError("it is away")
        return TaskCounts(9, value)

    bridge = asyncio.create_task(Bridge(SimpleNamespace(read=read), "a", "p").run(bus, topics, 15))
    await done.wait()
    bridge.cancel()

    first, second = await stored(bus, Partition("sublet.queue-depth", 0))
    assert [decode(record.value).event.running for record in (first, second)] == [1, 2]
    assert second.time - first.time == pytest.approx(4 * 15, abs=0.1)
    assert caplog.text.count("Publishing nothing: it is away") == 1


async def test_a_missing_topic_fails_at_once():
    with pytest.raises(BusError, match=r"typo\.queue-depth does not exist"):
        await Bridge(None, "a", "p").run(MemoryBus(), Topics("typo"), 15)


async def test_the_command_carries_counts_from_prometheus_to_the_topic(kafka, prometheus, tmp_path):
    topics = PublicTopics(kafka.bootstrap, f"test-{secrets.token_hex(4)}")
    async with KafkaBus(KafkaSettings(kafka.bootstrap)) as bus:
        await bus.create([Topic(topics.topic("queue-depth"), 1, 3600)])
    flags = (*kafka.admit(topics.prefix), f"--topic-prefix={topics.prefix}", f"--prometheus={prometheus}")
    counts = (
        "--tenant=app-a",
        "--pool=workers",
        "--waiting=vector(7)",
        "--running=vector(0)",
        "--interval=0.1s",
    )

    with sublet_server("bridge", *flags, *counts, log=tmp_path / "bridge.log") as bridge:
        async with asyncio.timeout(60), aclosing(topics.read(["queue-depth"])) as events:
            first, second = await anext(events), await anext(events)
        bridge.stop()

    assert (
        first["data"] == second["data"] == {"tenant": "app-a", "pool": "workers", "waiting": 7, "running": 0}
    )
    assert first["time"] < second["time"]
    assert bridge.exit_status == 0
