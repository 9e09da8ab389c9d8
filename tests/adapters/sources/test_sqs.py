import asyncio
import os
import secrets
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import botocore.session
import orjson
import pytest
from aiohttp import web

from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers import moto as stack
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.sources import Reading, SourceError, sqs
from sublet.adapters.sources.http import HttpAnswer, SourceHttp
from sublet.adapters.sources.secret import SourceSecret
from sublet.adapters.sources.sqs import SqsSource
from sublet.api.policy.sources import SqsQueue
from tests.adapters.sources.contract import SourceContract, Subject
from tests.runtime.virtual_time import in_virtual_time

KEYS = {"accessKeyId": "team-key-id", "secretAccessKey": "team-secret-key"}
ATTRIBUTES = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
OWN_IDENTITY = SourceSecret(may_use_own_identity=True)
AT_AWS = "https://sqs.eu-west-1.amazonaws.com/123456789012/work"


@pytest.fixture(scope="module", autouse=True)
def no_outside_aws():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in stack.NO_OUTSIDE_AWS.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def moto(tmp_path_factory, no_outside_aws):
    with stack.moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


def spec(url):
    return SqsQueue.model_validate({"queueUrl": url, "region": stack.REGION})


def new_queue(moto, suffix="", **attributes):
    return moto.sqs.create_queue(QueueName=secrets.token_hex(4) + suffix, Attributes=attributes)["QueueUrl"]


def send(moto, url, count=1, **more):
    for _ in range(count):
        moto.sqs.send_message(QueueUrl=url, MessageBody=secrets.token_hex(4), **more)


async def read(url, values):
    async with SqsSource(spec(url), SourceSecret(values)) as source:
        return await source.read(spec(url))


class TestContract(SourceContract):
    @pytest.fixture
    def subject(self, moto):
        url = new_queue(moto)
        return Subject(
            "sqs",
            moto.port,
            lambda port: spec(url.replace(f":{moto.port}/", f":{port}/")),
            lambda count: asyncio.to_thread(send, moto, url, count),
            SourceSecret(moto.secret),
            SourceSecret(moto.secret | {"secretAccessKey": "wrong-key"}),
            (moto.secret["secretAccessKey"], "wrong-key"),
        )


async def test_messages_in_flight_are_running_and_delayed_ones_are_left_out(moto):
    url = new_queue(moto)
    send(moto, url, 3)
    send(moto, url, 5, DelaySeconds=900)
    moto.sqs.receive_message(QueueUrl=url, VisibilityTimeout=900)

    assert await read(url, moto.secret) == Reading(2, 1)


async def test_a_missing_queue_is_not_an_empty_one(moto):
    with pytest.raises(SourceError) as raised:
        await read(new_queue(moto) + "-typo", moto.secret)
    assert raised.value.reason == "NotFound"


@pytest.mark.parametrize(("groups", "most_workers"), [(1, 4), (4, 16)])
async def test_a_fifo_queue_gets_more_workers_only_if_its_groups_can_use_them(moto, groups, most_workers):
    url = new_queue(moto, ".fifo", FifoQueue="true", ContentBasedDeduplication="true")
    for group in range(groups):
        send(moto, url, 8 // groups, MessageGroupId=str(group))
    assert await read(url, moto.secret) == Reading(8, 0, most_workers=4)

    for _ in range(4):
        moto.sqs.receive_message(QueueUrl=url, VisibilityTimeout=900)

    assert await read(url, moto.secret) == Reading(8 - groups, groups, most_workers=most_workers)


async def test_tls_needs_the_servers_authority(moto):
    with pytest.raises(SourceError, match="is not trusted"):
        await read(new_queue(moto), moto.secret | {"ca.crt": ""})


async def test_a_pool_goes_from_zero_to_zero_and_loses_no_message(moto, monkeypatch):
    monkeypatch.setattr(sqs, "SETTLED_AFTER_S", 0.5)
    url = new_queue(moto, VisibilityTimeout="900")

    one_at_a_time = asyncio.Lock()

    async def call(method, **arguments):
        # Moto may give one message to two consumers that ask at once.
        async with one_at_a_time:
            return await asyncio.to_thread(method, QueueUrl=url, **arguments)

    async def put(bodies):
        await call(
            moto.sqs.send_message_batch, Entries=[{"Id": body, "MessageBody": body} for body in bodies]
        )

    async def consume(pod):
        while not pod.is_stopping:
            for message in (await call(moto.sqs.receive_message)).get("Messages", []):
                await pod.work(message["Body"])
                await call(moto.sqs.delete_message, ReceiptHandle=message["ReceiptHandle"])
            await asyncio.sleep(0.1)

    source = {"sqs": {"queueUrl": url, "region": stack.REGION}, "interval": "0.2s"}
    await life_cycle(source, put, consume, moto.secret)


@pytest.fixture
def aws(monkeypatch):
    """Takes the place of the network, so that a source can have AWS's address and reach nothing."""
    script = SimpleNamespace(counts=[], headers=[])

    async def request(_, method, url, *, headers, body):
        script.headers.append(headers)
        attributes = dict(zip(ATTRIBUTES, map(str, script.counts.pop(0)), strict=True))
        return HttpAnswer("aws", 200, orjson.dumps({"Attributes": attributes}))

    monkeypatch.setattr(SourceHttp, "request", request)
    return script


@asynccontextmanager
async def reading(url=AT_AWS, secret=None):
    async with SqsSource(spec(url), secret or SourceSecret(KEYS)) as source:
        yield lambda: source.read(spec(url))


@in_virtual_time
async def test_a_queue_is_empty_only_after_a_minute_of_zeros(aws):
    aws.counts += [(5, 2), (0, 0), (3, 1), (0, 0), (0, 0), (0, 0)]
    seen = []
    async with reading() as read_once:
        while aws.counts:
            seen.append((await read_once())[:2])
            await asyncio.sleep(25)

    assert seen == [(5, 2), (5, 2), (3, 1), (3, 1), (3, 1), (0, 0)]


@pytest.mark.parametrize("last", [(4, 0), (0, 0)])
async def test_a_first_zero_is_asked_for_again(aws, last):
    aws.counts += [(0, 0), (0, 0), last]
    async with reading() as read_once:
        assert await read_once() == Reading(*last)
    assert not aws.counts


async def test_a_moment_with_nothing_in_flight_does_not_shrink_a_fifo_queues_pool(aws):
    aws.counts += [(100, 10), (100, 0)]
    async with reading(f"{AT_AWS}.fifo") as read_once:
        assert [(await read_once()).most_workers for _ in range(2)] == [40, 40]


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (400, {"__type": "com.amazon.coral.service#AccessDeniedException"}, "AccessDenied"),
        (400, {"__type": "com.amazon.coral.service#ExpiredTokenException"}, "AccessDenied"),
        (400, {"__type": "com.amazonaws.sqs#RequestThrottled"}, "Unreachable"),
        (500, {}, "Unreachable"),
        (200, {}, "Incomplete"),
        (200, {"Attributes": {"ApproximateNumberOfMessages": "0"}}, "Incomplete"),
        (200, {"Attributes": dict.fromkeys(ATTRIBUTES, "-1")}, "InvalidAnswer"),
    ],
)
async def test_a_refusal_or_a_partial_answer_is_no_count_and_is_not_quoted(status, body, reason):
    async def answer(_):
        return web.json_response(body | {"message": "private"}, status=status)

    async with http_stand_in(answer) as url:
        with pytest.raises(SourceError) as raised:
            await read(f"{url}/1/work", KEYS)

    assert raised.value.reason == reason
    assert "private" not in repr(raised.value)


@pytest.mark.parametrize(
    ("secret", "why"),
    [
        (SourceSecret(), "the key accessKeyId"),
        (SourceSecret({"accessKeyId": "a"}, may_use_own_identity=True), "the key secretAccessKey"),
        (SourceSecret(KEYS | {"sessionToken": "two\nlines"}), "sessionToken is not one line"),
        (SourceSecret({"ca.crt": "theirs"}, may_use_own_identity=True), "not with a ca.crt"),
    ],
)
def test_sublets_own_credentials_never_make_up_for_a_wrong_secret(secret, why):
    with pytest.raises(SourceError, match=why):
        SqsSource(spec(AT_AWS), secret)


@pytest.mark.parametrize(
    "origin",
    [
        "https://127.0.0.1",
        "http://sqs.eu-west-1.amazonaws.com",
        "https://sqs.eu-west-1.amazonaws.com.example.com",
        "https://sqs.s3-eu-west-1.amazonaws.com",
        "https://queue.s3.amazonaws.com",
        "https://sqs.eu-west-1.elb.amazonaws.com",
    ],
)
def test_sublets_own_credentials_go_to_no_host_but_sqs(origin):
    with pytest.raises(SourceError, match="go only to SQS"):
        SqsSource(spec(f"{origin}/1/work"), OWN_IDENTITY)


async def test_the_secrets_keys_win_over_sublets_own(aws):
    aws.counts += [(1, 0)]
    secret = SourceSecret(KEYS | {"sessionToken": "team-token"}, may_use_own_identity=True)
    async with reading(secret=secret) as read_once:
        await read_once()

    assert "Credential=team-key-id/" in aws.headers[0]["Authorization"]
    assert aws.headers[0]["X-Amz-Security-Token"] == "team-token"


@pytest.mark.parametrize(
    "host",
    [
        "sqs.eu-west-1.amazonaws.com",
        "sqs-fips.us-gov-west-1.amazonaws.com",
        "eu-west-1.queue.amazonaws.com",
        "vpce-0a1b-2c3d.sqs.eu-west-1.vpce.amazonaws.com",
    ],
)
async def test_sublets_own_credentials_are_looked_up_once_and_off_the_event_loop(aws, monkeypatch, host):
    threads, look_up = [], botocore.session.Session.get_credentials

    def recording(session):
        threads.append(threading.current_thread())
        return look_up(session)

    monkeypatch.setattr(botocore.session.Session, "get_credentials", recording)
    aws.counts += [(1, 0), (1, 0)]
    async with reading(f"https://{host}/1/work", OWN_IDENTITY) as read_once:
        await asyncio.gather(read_once(), read_once())

    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()
    assert all("Credential=dummy-key-id/" in each["Authorization"] for each in aws.headers)
