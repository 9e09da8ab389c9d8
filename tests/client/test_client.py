import asyncio
import subprocess
import sys

import pytest

from loadtest.stack.process import refusing_address
from loadtest.stack.waiting import until
from sublet.api.events import LARGEST_PAYLOAD_BYTES
from sublet.client import AsyncClient, Client, RefusedError, UnavailableError, connection
from sublet.controllers.framework.messages.requests import WatchTask


async def test_the_synchronous_client_submits_waits_and_cancels(system):
    def story():
        with Client(**system.access()) as client:
            task = client.submit("a", payload={"n": 1}, requests={"cpu": "500m"}, max_attempts=1).task
            with pytest.raises(TimeoutError, match="still waiting"):
                client.wait("a", task, timeout=0)
            return client.status("a", task).state, client.cancel("a", task), client.wait("a", task).outcome

    assert await asyncio.to_thread(story) == ("waiting", 1, "cancelled")


async def test_many_tasks_are_split_by_number_and_by_size(system):
    tasks = [{"task": str(n), "payload": "x" * 60_000 * (n < 80)} for n in range(1200)]
    statuses = await system.client.submit_many("a", tasks)
    assert [(status.task, status.state) for status in statuses] == [(str(n), "waiting") for n in range(1200)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"pool": "nowhere"}, "UnknownPool"),
        ({"timeout": "soon"}, "InvalidData"),
        ({"payload": float("nan")}, "InvalidData"),
        ({"payload": "x" * LARGEST_PAYLOAD_BYTES}, "PayloadTooLarge"),
    ],
)
async def test_a_refusal_is_raised_with_its_reason(system, options, reason):
    with pytest.raises(RefusedError) as caught:
        await system.client.submit("a", **options)
    assert caught.value.reason == reason


async def test_a_misspelt_option_is_not_ignored(system):
    with pytest.raises(TypeError, match="paylod"):
        await system.client.submit("a", paylod=1)


@pytest.mark.parametrize(
    ("error", "outcome"), [(None, "succeeded"), (KeyError, "failed"), (MemoryError, "oom")]
)
async def test_a_block_is_reported_as_running_and_then_by_how_it_ends(system, error, outcome):
    def story():
        raised = None
        with Client(**system.access()) as client:
            try:
                with client.running("own", "t", worker="own-1"):
                    during = client.status("own", "t")
                    if error:
                        raise error
            except (KeyError, MemoryError) as caught:
                raised = type(caught)
            return during.state, during.worker, raised, client.status("own", "t").outcome

    assert await asyncio.to_thread(story) == ("running", "own-1", error, outcome)


async def test_a_wait_rides_out_a_restart_of_the_gateway(system):
    await system.client.submit("a", task="t")
    waiting = asyncio.create_task(system.client.wait("a", "t"))
    await until(lambda: system.asked(WatchTask))
    await system.restart_gateway()
    await system.client.cancel("a", "t")
    assert (await waiting).outcome == "cancelled"


async def test_a_token_is_read_again_when_it_rotates(system):
    access = system.access("stranger")
    async with AsyncClient(**access) as client:
        with pytest.raises(RefusedError, match="Forbidden"):
            await client.submit("a")
        access["token_file"].write_text("portal")
        assert (await client.submit("a")).state == "waiting"


async def test_the_pods_token_is_the_default_only_inside_a_pod(system, monkeypatch):
    monkeypatch.setattr(connection, "POD_TOKEN_FILE", system.access()["token_file"])
    monkeypatch.setenv("SUBLET_GATEWAY", system.url)
    async with AsyncClient() as outside:
        with pytest.raises(RefusedError, match="Unauthenticated"):
            await outside.submit("a")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "unused")
    async with AsyncClient() as inside:
        assert (await inside.submit("a")).state == "waiting"


def test_a_gateway_that_stays_away_is_named():
    with (
        refusing_address() as address,
        Client(gateway=address, patience=0.1) as client,
        pytest.raises(UnavailableError, match=address),
    ):
        client.submit("a")


def test_importing_the_client_loads_nothing_heavy():
    script = "import sys, sublet.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"aiohttp", "aiokafka", "kubernetes_asyncio", "opentelemetry"}.isdisjoint(loaded)


async def test_another_task_under_the_same_name_is_refused(system):
    await system.client.submit("a", task="report", payload="May")
    with pytest.raises(RefusedError) as caught:
        await system.client.submit("a", task="report", payload="June")
    assert caught.value.reason == "NameInUse"
    both = await system.client.submit_many(
        "a", [{"task": "report", "payload": each} for each in ("May", "June")]
    )
    assert [(each.state, each.reason) for each in both] == [("waiting", None), ("ended", "NameInUse")]
