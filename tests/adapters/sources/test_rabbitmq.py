import asyncio
import secrets
from collections import Counter
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aio_pika
import orjson
import pytest
from yarl import URL

from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers import rabbitmq as stack
from loadtest.stack.waiting import until
from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.adapters.sources import rabbitmq as module
from sublet.adapters.sources.http import HttpAnswer, SourceHttp
from sublet.adapters.sources.rabbitmq import RabbitMqSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import RabbitMqQueue
from tests.adapters.sources.contract import SourceContract, Subject
from tests.runtime.virtual_time import in_virtual_time

LOGIN = {"username": "monitoring", "password": stack.PASSWORD}
SOMEONE_ELSE = Consumer((), None, True)


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    with stack.rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as broker:
        yield broker


@pytest.fixture
def fast(monkeypatch):
    """The tests' broker renews its figures much more often than a real one."""
    monkeypatch.setattr(module, "IDLE_AFTER_S", 0.5)
    monkeypatch.setattr(module, "SHARED_FOR_S", 0.05)


@asynccontextmanager
async def channel_to(broker, name="test", vhost="/"):
    login = {"login": "administrator", "password": stack.PASSWORD, "virtualhost": vhost}
    async with await aio_pika.connect(
        host="127.0.0.1", port=broker.amqp_port, client_properties={"connection_name": name}, **login
    ) as connection:
        channel = await connection.channel()
        await channel.set_qos(1)
        yield channel


@pytest.fixture
async def channel(rabbitmq):
    async with channel_to(rabbitmq) as opened:
        yield opened


async def declare(channel, kind="classic", **arguments):
    name = secrets.token_hex(4)
    return await channel.declare_queue(name, durable=True, arguments={"x-queue-type": kind, **arguments})


async def publish(queue, bodies):
    for body in bodies:
        await queue.channel.default_exchange.publish(aio_pika.Message(body.encode()), queue.name)


async def hold(_):
    """A consumer that never acknowledges."""


def spec(port, name, **more):
    return RabbitMqQueue(url=f"http://127.0.0.1:{port}", queue=name, **more)


async def settled(queue, condition, secret=LOGIN):
    """The first reading that meets the condition."""
    seen = []

    async def meets():
        try:
            seen.append(await source.read(queue))
        except SourceError as error:
            if error.reason != "Incomplete":
                raise
            return False
        return condition(seen[-1])

    async with RabbitMqSource(queue, SourceSecret(secret)) as source:
        await until(meets, 30, every_s=0.1, explain=lambda: str(seen[-1:]))
    return seen[-1]


class TestContract(SourceContract):
    @pytest.fixture
    async def subject(self, rabbitmq, channel):
        queue = await declare(channel)
        await settled(spec(rabbitmq.http_port, queue.name), bool)
        return Subject(
            "rabbitmq",
            rabbitmq.http_port,
            lambda port: spec(port, queue.name),
            lambda count: publish(queue, "x" * count),
            SourceSecret(LOGIN),
            SourceSecret(LOGIN | {"password": "wrong-password"}),
            (stack.PASSWORD, "wrong-password"),
        )


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_unacknowledged_messages_count_once_and_show_who_is_busy(rabbitmq, channel, fast, kind):
    queue = await declare(channel, kind)
    await publish(queue, "ab")
    async with channel_to(rabbitmq, "pod-1") as first, channel_to(rabbitmq, "pod-2") as second:
        # The second message is only prefetched, and is just as much this consumer's.
        await first.set_qos(2)
        await (await first.get_queue(queue.name)).consume(hold, consumer_tag="tag-1")
        await settled(spec(rabbitmq.http_port, queue.name), lambda each: each.running == 2)
        await (await second.get_queue(queue.name)).consume(hold, consumer_tag="tag-2")
        expected = {
            Consumer(("tag-1", "pod-1"), "127.0.0.1", True),
            Consumer(("tag-2", "pod-2"), "127.0.0.1", False),
        }

        reading = await settled(
            spec(rabbitmq.http_port, queue.name), lambda each: {*each.consumers} == expected
        )

    assert reading[:2] == (0, 2)


async def test_a_worker_that_fetches_without_a_consumer_is_busy(rabbitmq, channel, fast):
    await publish(queue := await declare(channel), "a")
    await queue.get()
    fetcher = Consumer(("test",), "127.0.0.1", True)

    reading = await settled(spec(rabbitmq.http_port, queue.name), lambda each: fetcher in each.consumers)

    assert reading == Reading(0, 1, (fetcher, SOMEONE_ELSE))


async def test_a_user_who_cannot_see_channels_gets_counts_and_calls_no_worker_idle(rabbitmq, channel):
    await publish(queue := await declare(channel), "a")
    await queue.consume(hold)

    reading = await settled(
        spec(rabbitmq.http_port, queue.name), lambda each: each.running, LOGIN | {"username": "management"}
    )

    assert reading[:2] == (0, 1)
    assert SOMEONE_ELSE in reading.consumers


async def test_a_single_active_consumer_needs_one_worker(rabbitmq, channel):
    queue = await declare(channel, **{"x-single-active-consumer": True})
    assert (await settled(spec(rabbitmq.http_port, queue.name), bool)).most_workers == 1


async def test_a_missing_queue_or_a_stream_is_no_count(rabbitmq, channel):
    stream = await declare(channel, "stream")
    for name, why in [("typo", "status 404"), (stream.name, "is a stream"), ("..", "cannot address")]:
        with pytest.raises(SourceError, match=why):
            await settled(spec(rabbitmq.http_port, name), bool)


async def test_names_stay_text_in_the_url_and_a_connection_string_names_its_vhost(rabbitmq):
    vhost, name, origin = "a/b c.d", "../x y/z.é?columns=name#%2F+", f"127.0.0.1:{rabbitmq.http_port}"
    escaped = quote(vhost, safe="")
    async with SourceHttp(f"http://{origin}", SourceSecret(LOGIN | {"username": "administrator"})) as http:
        rights = orjson.dumps(dict.fromkeys(("configure", "write", "read"), ".*"))
        # The AMQP client refuses to declare such a name, though the broker and other clients take it.
        for path, body in [
            (f"vhosts/{escaped}", b"{}"),
            (f"permissions/{escaped}/monitoring", rights),
            (f"queues/{escaped}/{quote(name, safe='')}", b'{"durable": true}'),
        ]:
            url = URL(f"http://{origin}/api/{path}", encoded=True)
            await http.request("PUT", url, headers={"Content-Type": "application/json"}, body=body)
    async with channel_to(rabbitmq, vhost=vhost) as channel:
        await publish(await channel.get_queue(name, ensure=False), "abc")
    in_secret = {"url": f"http://monitoring:{quote(stack.PASSWORD, safe='')}@{origin}/{escaped}"}

    for queue, secret in [
        (spec(rabbitmq.http_port, name, vhost=vhost), LOGIN),
        (RabbitMqQueue(queue=name), in_secret),
    ]:
        assert (await settled(queue, lambda each: each.waiting == 3, secret)).running == 0


async def test_tls_needs_the_servers_authority(rabbitmq, channel):
    queue = RabbitMqQueue(url=f"https://127.0.0.1:{rabbitmq.https_port}", queue=(await declare(channel)).name)

    assert await settled(queue, bool, LOGIN | {"ca.crt": rabbitmq.certificate.read_text()}) == Reading(
        0, 0, ()
    )
    with pytest.raises(SourceError, match="is not trusted"):
        await settled(queue, bool)


async def test_a_pool_goes_from_zero_to_zero_and_no_busy_worker_is_stopped(rabbitmq, channel, fast):
    queue = await declare(channel, "quorum")
    await settled(spec(rabbitmq.http_port, queue.name), bool)

    async def consume(pod):
        async with channel_to(rabbitmq, pod.name) as own:
            inbox = asyncio.Queue()
            await (await own.get_queue(queue.name)).consume(inbox.put)
            while not pod.is_stopping:
                with suppress(TimeoutError):
                    message = await asyncio.wait_for(inbox.get(), 0.1)
                    await pod.work(message.body.decode())
                    await message.ack()

    source = {
        "rabbitmq": {"url": f"http://127.0.0.1:{rabbitmq.http_port}", "queue": queue.name},
        "interval": "0.2s",
    }
    await life_cycle(source, lambda bodies: publish(queue, bodies), consume, LOGIN, knows_busy=True)


class ScriptedApi:
    """Figures that a real broker shows only for a moment. At first, it has one consumer and no messages."""

    def __init__(self):
        peer = {"name": "channel", "connection_name": "connection", "peer_host": "10.0.0.1"}
        self.consumer = {"consumer_tag": "tag", "ack_required": True, "channel_details": peer}
        self.queue = {"name": "work", "messages_ready": 0, "messages_unacknowledged": 0}
        self.queue["consumer_details"] = [self.consumer]
        self.channel = {"name": "channel", "messages_unacknowledged": 0, "consumer_count": 1}
        self.requests, self.failing = Counter(), set()

    async def request(self, method, url):
        self.requests[url.name] += 1
        await asyncio.sleep(3600 if url.name == "hangs" else 0.1)
        body = {"channels": [self.channel], "connections": []}.get(url.name, self.queue)
        return HttpAnswer("broker", 503 if url.name in self.failing else 200, orjson.dumps(body))

    @asynccontextmanager
    async def reading(self):
        async with RabbitMqSource(spec(1, "work"), SourceSecret()) as source:
            yield lambda name="work": source.read(spec(1, name))


@pytest.fixture
def api(monkeypatch):
    scripted = ScriptedApi()
    monkeypatch.setattr(SourceHttp, "request", scripted.request)
    return scripted


@in_virtual_time
async def test_a_consumer_is_idle_only_once_its_figure_has_been_renewed(api):
    async def busy_in_three_readings():
        seen = []
        for _ in range(3):
            await asyncio.sleep(6)
            seen += [each.is_busy for each in (await read()).consumers]
        return seen

    async with api.reading() as read:
        assert await busy_in_three_readings() == [True, True, False]
        api.channel["messages_unacknowledged"] = 1
        assert await busy_in_three_readings() == [True, True, True]
        api.channel["messages_unacknowledged"] = 0
        assert await busy_in_three_readings() == [True, True, False]

        api.failing.add("channels")
        with pytest.raises(SourceError, match="status 503"):
            await busy_in_three_readings()
        api.failing.clear()
        assert await busy_in_three_readings() == [True, True, False]


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("queue", {"messages_ready": 1}),
        ("queue", {"messages_unacknowledged": 1}),
        ("consumer", {"ack_required": False}),
        ("consumer", {"channel_details": []}),
        ("channel", {"messages_unacknowledged": None}),
    ],
)
@in_virtual_time
async def test_figures_that_may_hide_work_call_no_worker_idle(api, part, change):
    getattr(api, part).update(change)
    async with api.reading() as read:
        assert SOMEONE_ELSE in (await read()).consumers


@pytest.mark.parametrize(
    ("figures", "reason"),
    [
        ({"name": "work", "state": "running"}, "Incomplete"),
        ({"name": "work", "messages_ready": 0}, "Incomplete"),
        ({"name": "work", "state": "down", "messages_ready": 0, "messages_unacknowledged": 0}, "Incomplete"),
        (
            {"name": "work", "state": "minority", "messages_ready": 0, "messages_unacknowledged": 0},
            "Incomplete",
        ),
        ({"name": "work", "messages_ready": "private", "messages_unacknowledged": 0}, "InvalidAnswer"),
        (["private"], "InvalidAnswer"),
    ],
)
@in_virtual_time
async def test_missing_figures_are_not_zero(api, figures, reason):
    api.queue = figures
    async with api.reading() as read:
        with pytest.raises(SourceError) as raised:
            await read()

    assert raised.value.reason == reason
    assert "private" not in repr(raised.value)


@in_virtual_time
async def test_queues_share_their_vhosts_lists_and_a_read_that_hangs_or_is_cancelled_harms_no_other(api):
    async with api.reading() as read:
        hanging, cancelled, *others = [asyncio.create_task(read(name)) for name in ("hangs", *"abcdef")]
        await until(lambda: api.requests["connections"])
        cancelled.cancel()
        assert [each.running for each in await asyncio.gather(*others)] == [0] * 5
        assert hanging.cancel()

    assert (api.requests["connections"], api.requests["channels"]) == (1, 1)


@pytest.mark.parametrize("scheme", ["amqp", "AMQPS"])
def test_an_amqp_url_in_the_secret_is_refused_with_what_to_write_instead(scheme):
    secret = SourceSecret({"url": f"{scheme}://user:private@127.0.0.1/"})
    with pytest.raises(SourceError, match="Name the management API") as raised:
        RabbitMqSource(RabbitMqQueue(queue="work"), secret)
    assert raised.value.reason == "SecretUnusable"
    assert "private" not in str(raised.value)
