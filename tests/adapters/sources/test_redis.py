"""The Redis source against a real Redis."""

import asyncio
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import pytest
from kombu import Connection
from redis import exceptions
from redis.asyncio import Redis

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.install import conda_prefix
from loadtest.stack.process import Server, free_port, listens, refusing_address
from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers.redis import PACKAGES, redis
from loadtest.stack.waiting import until
from sublet.adapters.sources import Consumer, Reading, SourceError
from sublet.adapters.sources import redis as module
from sublet.adapters.sources.redis import RedisSource, pipeline, replies
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import RedisQueue
from tests.adapters.sources.contract import SourceContract, Subject, outcome

PASSWORD = "s3cret/p@ss"
LOGIN = {"password": PASSWORD}


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    directory, tls_port = tmp_path_factory.mktemp("redis"), free_port()
    certificate, key = directory / "tls.crt", directory / "tls.key"
    write_self_signed(certificate, key)
    settings = ["--requirepass", PASSWORD, "--repl-diskless-sync-delay", "0", "--tls-port", tls_port]
    settings += ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with redis(directory, list(map(str, settings))) as url:
        port, pem = int(url.rpartition(":")[2]), certificate.read_text()
        yield SimpleNamespace(url=url, port=port, tls_port=tls_port, certificate=pem, key=key.read_text())


@pytest.fixture
async def app(redis_server):
    async with Redis.from_url(redis_server.url, password=PASSWORD, protocol=2) as client:
        await client.flushall()
        yield client


@pytest.fixture
async def read(redis_server, app):
    """Reads a queue through one shared source."""
    async with RedisSource(RedisQueue(url=redis_server.url, list="any"), SourceSecret(LOGIN)) as source:
        yield lambda **fields: source.read(RedisQueue(url=redis_server.url, **fields))


async def read_once(url, secret, **fields):
    queue = RedisQueue(url=url, **(fields or {"list": "work"}))
    async with RedisSource(queue, SourceSecret(secret)) as source:
        return await source.read(queue)


async def failure(reading):
    with pytest.raises(SourceError) as caught:
        await reading
    return f"{caught.value.reason}: {caught.value}"


async def stream_of(app, count, delivered=0):
    await app.xgroup_create("jobs", "g", mkstream=True)
    ids = [await app.xadd("jobs", {"body": index}) for index in range(count)]
    if delivered:
        await app.xreadgroup("g", "pod-a", {"jobs": ">"}, count=delivered)
    return ids


class TestContract(SourceContract):
    @pytest.fixture(params=["list", "stream"])
    async def subject(self, request, redis_server, app):
        await stream_of(app, 0)
        is_list = request.param == "list"
        fields = {"list": "work"} if is_list else {"stream": "jobs", "group": "g"}

        async def put(count):
            for _ in range(count):
                await (app.rpush("work", "x") if is_list else app.xadd("jobs", {"body": "x"}))

        def queue_at(port):
            return RedisQueue(url=f"redis://127.0.0.1:{port}/0", **fields)

        secrets = SourceSecret(LOGIN), SourceSecret({"password": "mistaken"})
        return Subject("redis", redis_server.port, queue_at, put, *secrets, (PASSWORD, "mistaken"))


async def test_a_key_is_counted_by_its_type_even_when_that_changes(app, read):
    fills = [
        (lambda: app.zadd("work", {"a": 1, "b": 2}), 2),
        (lambda: app.sadd("work", "a", "b", "c"), 3),
        (lambda: app.hset("work", "a", 1), 1),
        (lambda: app.rpush("work", *"abcd"), 4),
    ]
    for fill, count in fills:
        await fill()
        assert await read(list="work") == Reading(count)
        await app.delete("work")
        assert await read(list="work") == Reading(0)


async def test_celerys_tasks_of_every_priority_wait_and_unacked_holds_those_taken(redis_server, read):
    with Connection(redis_server.url, password=PASSWORD) as celery, celery.SimpleQueue("celery") as queue:
        for priority in range(10):
            queue.put("task", priority=priority)
        assert await read(list="celery") == Reading(10)
        queue.get_nowait()
        assert (await read(list="celery"), await read(list="unacked")) == (Reading(9), Reading(1))


async def test_one_entry_wakes_a_group_that_has_nothing_pending(app, read):
    await stream_of(app, 1)
    assert await read(stream="jobs", group="g") == Reading(1, 0, ())


async def test_pending_entries_run_and_make_their_consumers_busy(app, read):
    ids = await stream_of(app, 5, delivered=2)
    await app.xreadgroup("g", "pod-b", {"jobs": ">"}, count=1)
    await app.xack("jobs", "g", ids[2])
    assert await read(stream="jobs", group="g") == Reading(2, 2, (Consumer(("pod-a",), None, True),))
    assert await read(stream="jobs") == Reading(5)


async def test_the_entries_of_a_consumer_that_is_gone_stay_open_until_another_finishes_them(app, read):
    [entry] = await stream_of(app, 1, delivered=1)
    await app.connection_pool.disconnect()
    assert (await read(stream="jobs", group="g"))[:2] == (0, 1)
    await app.xautoclaim("jobs", "g", "pod-b", 0)
    reading = await read(stream="jobs", group="g")
    assert [each.names for each in reading.consumers if each.is_busy] == [("pod-b",)]
    await app.xack("jobs", "g", entry)
    assert (await read(stream="jobs", group="g"))[:2] == (0, 0)


@pytest.mark.parametrize(("bound", "waiting"), [(1000, 5), (3, 7)])
async def test_a_null_lag_is_counted_and_beyond_the_bound_is_never_too_low(
    app, read, monkeypatch, bound, waiting
):
    monkeypatch.setattr(module, "MOST_COUNTED", bound)
    ids = await stream_of(app, 8, delivered=2)
    await app.xdel("jobs", ids[4])
    assert (await app.xinfo_groups("jobs"))[0]["lag"] is None
    assert (await read(stream="jobs", group="g"))[:2] == (waiting, 2)


@pytest.mark.parametrize("kept", [0, 3])
async def test_entries_that_were_trimmed_do_not_wait(app, read, kept):
    await stream_of(app, 8, delivered=2)
    await app.xtrim("jobs", maxlen=kept, approximate=False)
    assert (await read(stream="jobs", group="g")).waiting == kept


async def test_a_missing_stream_is_empty_and_a_missing_group_has_the_whole_stream_waiting(app, read):
    assert await read(stream="jobs", group="new") == await read(stream="jobs") == Reading(0)
    await stream_of(app, 3, delivered=3)
    assert await read(stream="jobs", group="new") == Reading(3)


async def test_a_wrong_type_or_too_large_a_reply_fails_no_other_key(app, read, monkeypatch):
    monkeypatch.setattr(replies, "MOST_REPLY_BYTES", 2000)
    await stream_of(app, 1)
    await app.xgroup_create("jobs", "x" * 3000)
    await app.set("text", "private")
    await app.rpush("work", "a")
    first, text, stream, wrong, large, last = await asyncio.gather(
        read(list="work"),
        failure(read(list="text")),
        failure(read(list="jobs")),
        failure(read(stream="work", group="g")),
        failure(read(stream="jobs", group="g")),
        read(list="work"),
    )
    assert first == last == Reading(1)
    assert text == stream
    assert stream.startswith("InvalidAnswer: the key is not a list")
    assert wrong.startswith("InvalidAnswer: the key has the wrong type")
    assert large == "InvalidAnswer: the reply is larger than 2000 bytes"


async def test_the_reads_of_a_tick_share_one_pipeline_and_outlive_one_that_is_cancelled(app, read):
    await app.rpush("list-7", "a")
    await app.config_resetstat()
    reads = [asyncio.create_task(read(list=f"list-{index}")) for index in range(50)]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    reads[0].cancel()
    assert [each.waiting for each in await asyncio.gather(*reads[1:])] == [0] * 6 + [1] + [0] * 42
    info = await app.info("all")
    assert (info["total_connections_received"], info["cmdstat_hello"]["calls"]) == (1, 1)


async def test_the_replies_of_a_pipeline_are_not_all_kept_until_its_end(app, read):
    await app.xgroup_create("jobs", "g" * 2**17, mkstream=True)
    await read(stream="jobs", group="other")
    tracemalloc.start()
    try:
        readings = await asyncio.gather(*(read(stream="jobs", group="other") for _ in range(100)))
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**17
    finally:
        tracemalloc.stop()
    assert readings == [Reading(0)] * 100


async def test_a_connection_that_the_server_closed_while_idle_is_no_failure(app, read):
    await read(list="work")
    assert await app.client_kill_filter(_type="normal", skipme=True)
    assert await read(list="work") == Reading(0)


async def test_an_acl_user_needs_only_what_the_manual_says(redis_server, app):
    ids = await stream_of(app, 3)
    await app.xdel("jobs", ids[1])
    await app.zadd("work", {"a": 1})
    login, keys = {"username": "reader", "password": "own"}, ("~work*", "~jobs", "~exact")
    await app.execute_command("ACL SETUSER", login["username"], "on", ">own", "+@read", *keys)
    assert await read_once(redis_server.url, login) == Reading(1)
    assert await failure(read_once(redis_server.url, login, list="other")) == (
        "AccessDenied: the Redis user may not run LLEN"
    )
    assert "priority lists" in await failure(read_once(redis_server.url, login, list="exact"))
    group = {"stream": "jobs", "group": "g"}
    assert "may not run EVAL" in await failure(read_once(redis_server.url, login, **group))
    await app.execute_command("ACL SETUSER", login["username"], "+eval")
    assert (await read_once(redis_server.url, login, **group)).waiting == 2


async def test_a_secret_may_hold_the_whole_url(redis_server, app):
    await app.rpush("work", "a")
    await app.move("work", 2)
    url = f"redis://:s3cret%2Fp%40ss@127.0.0.1:{redis_server.port}"
    assert await read_once(None, {"url": f"{url}/2\n"}) == Reading(1)
    assert await read_once(None, {"url": url}) == Reading(0)
    assert "database's number" in await failure(read_once(None, {"url": f"{url}/99"}))


@pytest.mark.parametrize("secret", [{}, {"redis-password": "s3cret/p@ss"}])
async def test_a_missing_password_is_told_from_a_wrong_one(redis_server, secret):
    refused = f"AccessDenied: Redis at 127.0.0.1:{redis_server.port}"
    missing = await failure(read_once(redis_server.url, secret))
    assert missing == f"{refused} needs a login: name a Secret with the key password"
    wrong = await failure(read_once(redis_server.url, secret | {"password": "wrong"}))
    assert wrong == f"{refused} refused the Secret's username and password"


async def test_tls_checks_the_server_and_presents_the_clients_certificate(redis_server, app):
    await app.rpush("work", "a")
    url, trusting = f"rediss://127.0.0.1:{redis_server.tls_port}", {"ca.crt": redis_server.certificate}
    own = {**LOGIN, "tls.crt": redis_server.certificate, "tls.key": redis_server.key}
    assert await read_once(url, own | trusting) == Reading(1)
    assert "is not trusted" in await failure(read_once(url, own))
    assert "is not trusted" in await failure(read_once(url.replace("127.0.0.1", "localhost"), own | trusting))
    assert await read_once(None, own | {"url": f"{url}?ssl_cert_reqs=none"}) == Reading(1)
    assert (await failure(read_once(url, LOGIN | trusting))).startswith("Unreachable")
    assert "rediss://" in await failure(read_once(redis_server.url, LOGIN | trusting))
    await app.config_set("tls-auth-clients", "optional")
    try:
        assert await read_once(url, LOGIN | trusting) == Reading(1)
    finally:
        await app.config_set("tls-auth-clients", "yes")


async def test_a_replica_counts_only_while_it_follows_its_primary(redis_server, app, tmp_path):
    await app.rpush("work", "a")
    with redis(tmp_path, ["--masterauth", PASSWORD]) as url, refusing_address() as nowhere:
        queue = RedisQueue(url=url, list="work")
        async with Redis.from_url(url) as replica, RedisSource(queue, SourceSecret()) as source:
            assert await source.read(queue) == Reading(0)
            await replica.replicaof(*nowhere.split(":"))
            for serves_stale_data in ("yes", "no"):
                await replica.config_set("replica-serve-stale-data", serves_stale_data)
                assert (await failure(source.read(queue))).startswith("Incomplete: Redis is a replica")
            await replica.replicaof("127.0.0.1", redis_server.port)

            async def counts():
                return await outcome(source, queue) == 1

            await until(counts, 30)


async def test_a_server_that_is_loading_is_not_empty(redis_server, app, tmp_path):
    with redis(tmp_path, ["--rdbcompression", "no"]) as url:
        async with Redis.from_url(url) as client:
            await client.mset({f"key-{index}": "x" * 2000 for index in range(500)})
            await client.save()
    slowly = ["--key-load-delay", "100000", "--loading-process-events-interval-bytes", "1024"]
    with redis(tmp_path, slowly) as url:
        assert "is still loading" in await failure(read_once(url, {}))


async def test_a_cluster_is_read_only_where_it_needs_no_redirect(redis_server, tmp_path):
    with redis(tmp_path, ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]) as url:
        assert await failure(read_once(url, {})) == "Incomplete: the Redis Cluster is down"
    moved = replies.LimitedParser.parse_error("MOVED 3999 127.0.0.1:6381")
    assert "follows no redirect" in str(pipeline.refusal(moved, "LLEN"))


async def test_a_sentinel_is_refused_by_name(redis_server, tmp_path):
    port = free_port()
    (settings := tmp_path / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {port}\ndir {tmp_path}\n")
    command = [conda_prefix("redis", PACKAGES) / "bin" / "redis-server", settings, "--sentinel"]
    with Server("Sentinel", command, log=tmp_path / "log", ready=lambda: listens(port)):
        assert "names a Sentinel" in await failure(read_once(f"redis://127.0.0.1:{port}", {}))


async def test_a_pool_follows_a_list_from_zero_and_back(redis_server, app):
    async def consume(pod):
        while not pod.is_stopping:
            if taken := await app.blmove("work", "taken", 0.1):
                await pod.work(taken.decode())
                await app.lrem("taken", 1, taken)

    source = {"redis": {"url": redis_server.url, "list": "work"}, "interval": "0.1s"}
    await life_cycle(source, lambda bodies: app.rpush("work", *bodies), consume, LOGIN)
    assert not await app.exists("work", "taken")


async def test_a_pool_follows_a_stream_and_its_busy_worker_stays(redis_server, app):
    async def put(bodies):
        for body in bodies:
            await app.xadd("jobs", {"body": body})

    async def consume(pod):
        with suppress(exceptions.ResponseError):
            await app.xgroup_create("jobs", "g", id="0")
        while not pod.is_stopping:
            for _, [(entry, fields)] in await app.xreadgroup("g", pod.name, {"jobs": ">"}, 1, block=100):
                await pod.work(fields[b"body"].decode())
                await app.xack("jobs", "g", entry)

    source = {"redis": {"url": redis_server.url, "stream": "jobs", "group": "g"}, "interval": "0.1s"}
    await life_cycle(source, put, consume, LOGIN, knows_busy=True)
    assert (await app.xpending("jobs", "g"))["pending"] == 0


def parser_of(data, piece):
    pieces = (data[start : start + piece] for start in range(0, len(data), piece))

    async def receive(_):
        return next(pieces, b"")

    parser = replies.LimitedParser(piece)
    parser.on_connect(SimpleNamespace(_reader=SimpleNamespace(read=receive), encoder=None))
    return parser


@pytest.mark.parametrize("piece", [1, 2, 7, 1000])
async def test_replies_are_the_same_however_they_arrive(piece):
    parser = parser_of(b"*4\r\n$4\r\na\r\nb\r\n$-1\r\n*2\r\n:-12\r\n$0\r\n\r\n*0\r\n+OK\r\n$5\r\ncut", piece)
    assert await parser.read_response() == [b"a\r\nb", None, [-12, b""], []]
    assert await parser.read_response() == b"OK"
    with pytest.raises(exceptions.ConnectionError):
        await parser.read_response()


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"$2000000\r\n", replies.ReplyTooLargeError),
        (b"*2000000000\r\n", replies.ReplyTooLargeError),
        (b"*1\r\n" * 20, exceptions.InvalidResponse),
        (b"+" * 20_000, exceptions.InvalidResponse),
        (b"HTTP/1.1 400 Bad Request\r\n", exceptions.InvalidResponse),
    ],
    ids=["long string", "long array", "deep array", "endless line", "another protocol"],
)
async def test_a_reply_that_is_too_large_or_malformed_is_refused_early(data, error):
    with pytest.raises(error):
        await parser_of(data, 1000).read_response()


@pytest.mark.parametrize(
    "url",
    [
        "unix:///hidden.sock",
        "redis://:hidden/x@127.0.0.1",
        "redis://:12#hidden@127.0.0.1",
        "redis://:a@hidden?b@127.0.0.1",
        "redis://127.0.0.1/hidden",
        "rediss://127.0.0.1?ssl_keyfile=/hidden",
        "redis+sentinel://127.0.0.1/hidden",
    ],
)
def test_a_url_that_cannot_be_used_is_refused_and_not_quoted(url):
    with pytest.raises(SourceError, match=r"^the url ") as caught:
        RedisSource(RedisQueue(list="work"), SourceSecret({"url": url}))
    assert "hidden" not in str(caught.value)
