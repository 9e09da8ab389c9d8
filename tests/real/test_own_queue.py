"""Sublet's own queue on Kafka and Kubernetes, with real workers and real Jobs."""

import asyncio
import json
import os
import signal
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiokafka import AIOKafkaConsumer

from loadtest.stack.rigs.own_queue import LEASE_S, SMALL_MEGABYTES, own_queue_rig
from loadtest.stack.waiting import PATIENCE_S
from sublet.client.asynchronous import AsyncClient
from sublet.client.errors import RefusedError
from sublet.controllers.framework.bus import Partition, Record
from sublet.controllers.framework.messages.requests import ClaimTask, FinishAttempt, Requests
from sublet.runtime.framing import Unpacker
from sublet.runtime.wire import unwrap


@pytest.fixture
def installed(kafka, control_plane, tmp_path):
    """Not an async fixture, since a rig must be left by the task that entered it."""

    @asynccontextmanager
    async def install(*tenants):
        async with (
            own_queue_rig(kafka, control_plane, tenants, tmp_path / "sublet") as queue_rig,
            client_of(queue_rig, "a") as client,
        ):
            yield queue_rig, client

    return install


def client_of(queue_rig, service_account):
    return AsyncClient(gateway=queue_rig.url, token_file=queue_rig.token_file(service_account))


async def run(client, task, tenant="a", **options):
    await client.submit(tenant, task=task, **options)
    return await client.wait(tenant, task, PATIENCE_S)


async def attempts_of(queue_rig, task):
    """Wait until the task has succeeded, and return the outcome of each attempt."""

    def outcomes():
        return [each["outcome"] for each in queue_rig.events_of("task-finished", task)]

    await queue_rig.rig.until(f"{task} has succeeded", lambda: "succeeded" in outcomes())
    return outcomes()


async def test_a_task_that_outgrows_its_worker_runs_again_as_a_job_and_its_key_is_remembered(installed):
    hungry = {"key": "all-shops", "payload": {"megabytes": SMALL_MEGABYTES * 2}}
    async with installed("a") as (queue_rig, client):
        first = await run(client, "first", **hungry)
        second = await run(client, "second", **hungry)
        modest = await run(client, "modest", key="one-shop")

        assert [(each.outcome, each.pool, each.attempt) for each in (first, second, modest)] == [
            ("succeeded", "a-big", 2),
            ("succeeded", "a-big", 1),
            ("succeeded", "a-small", 1),
        ]
        assert await attempts_of(queue_rig, "first") == ["oom", "succeeded"]
        recorder = queue_rig.rig.recorder
        await queue_rig.rig.until(
            "the big pool is empty", lambda: not recorder.bound()["a-big"] and not queue_rig.jobs()
        )
        assert sum(lifetime.tenant == "a-big" for lifetime in recorder.lifetimes.values()) == 2


async def test_the_task_of_a_killed_worker_runs_again(installed, tmp_path):
    async with installed("a") as (queue_rig, client):
        await client.submit("a", task="long", payload={"wait_in": str(tmp_path)})
        await queue_rig.rig.until("the task runs", (tmp_path / "1").exists)

        os.kill(int((tmp_path / "1").read_text()), signal.SIGKILL)

        await queue_rig.rig.until("the task runs again", (tmp_path / "2").exists)
        (tmp_path / "go").touch()
        status = await client.wait("a", "long", PATIENCE_S)
        assert (status.outcome, status.attempt) == ("succeeded", 2)


async def until_an_idle_worker_claims(queue_rig):
    """Wait for the worker's long poll on the bus. The short poll that comes with a finish expires soon."""
    topics, unpacker, has_finished = queue_rig.rig.topics, Unpacker(), False
    consumer = AIOKafkaConsumer(
        topics.topic("internal.requests"), bootstrap_servers=topics.servers, auto_offset_reset="earliest"
    )
    async with asyncio.timeout(PATIENCE_S), consumer:
        async for each in consumer:
            record = Record(Partition(each.topic, each.partition), each.offset, 0, each.value, each.headers)
            if (frame := unpacker.add(record)) and isinstance(requests := unwrap(frame), Requests):
                for question in (request.question for request in requests.items):
                    has_finished |= isinstance(question, FinishAttempt)
                    if has_finished and isinstance(question, ClaimTask) and question.wait_s > 2 * LEASE_S:
                        return


async def test_a_task_that_a_killed_gateway_was_handing_out_still_runs(installed):
    async with installed("a") as (queue_rig, client):
        await run(client, "warm-up")
        async with queue_rig.rig.topics.producer() as producer:
            await until_an_idle_worker_claims(queue_rig)
            queue_rig.gateway.freeze()
            data = json.dumps({"task": "caught", "tenant": "a"}).encode()
            await producer.send_and_wait(queue_rig.rig.topics.topic("task-submitted"), data)
        await queue_rig.rig.until("it is handed out", lambda: queue_rig.events_of("task-started", "caught"))

        queue_rig.gateway.restart()

        assert (await client.wait("a", "caught", PATIENCE_S)).outcome == "succeeded"


async def claim(queue_rig, holder, tenant, worker):
    """Claim a task with the token of the pod `holder`. Return the refusal's reason, if any."""
    headers = {"Authorization": f"Bearer {queue_rig.token_file_of(holder).read_text()}"}
    wish = {"tenant": tenant, "worker": worker, "claim": "by-hand", "wait": 1}
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.post(f"{queue_rig.url}/v1/leases/claim", json=wish) as response,
    ):
        return None if response.ok else (await response.json())["reason"]


async def test_a_token_reaches_only_its_own_pool_and_tenant(installed):
    async with (
        installed("a", "b") as (queue_rig, a),
        client_of(queue_rig, "b") as b,
        client_of(queue_rig, "default") as stranger,
    ):
        ours, theirs = (status.worker for status in await asyncio.gather(run(a, "t"), run(b, "t", "b")))

        assert await claim(queue_rig, ours, "a", ours) is None
        assert await claim(queue_rig, ours, "b", theirs) == "Forbidden"
        assert await claim(queue_rig, ours, "b", ours) == "UnknownWorker"
        for outsider in (stranger, b):
            with pytest.raises(RefusedError, match="Forbidden"):
                await outsider.submit("a", task="intruder")
        with pytest.raises(RefusedError, match="UnknownTask"):
            await a.status("a", "intruder")
