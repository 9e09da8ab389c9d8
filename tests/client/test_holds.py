import asyncio
import signal
import sys
import threading
from contextlib import asynccontextmanager

import pytest

from loadtest.stack.documents import document
from loadtest.stack.waiting import until
from sublet.api.policy import Policy
from sublet.client import Client, HoldLostError, RefusedError
from sublet.controllers.framework.messages.requests import RenewHold
from tests.servers.gateway.system import pool, running_system


@asynccontextmanager
async def one_node(folder, lease="10m"):
    """`a` reserves it all, so `guest` borrows. No lease ends in a test, so what frees a node is a release."""
    terms = {"submitters": ["office/portal"], "lease": lease, "tokens": []}
    tenants = [document("Tenant", "a", reserved={"cpu": 2}, **terms), document("Tenant", "guest", **terms)]
    pools = [pool("a", minimum=0), pool("guest", minimum=0)]
    rules = {"grids": [document("Grid", "main", grace="10m")], "tenants": tenants, "pools": pools}
    async with running_system(folder, Policy.model_validate(rules)) as system:
        yield system


@pytest.fixture
async def system(tmp_path):
    async with one_node(tmp_path) as system:
        yield system


async def states_of(system):
    return [each.state for each in await system.client.holds("a")]


async def test_holds_take_turns_and_a_block_that_raises_gives_way(system):
    seen = []

    async def second():
        async with system.client.hold("a", on_change=seen.append) as hold:
            return hold.nodes

    with pytest.raises(ZeroDivisionError):
        async with system.client.hold("a") as first:
            waiting = asyncio.create_task(second())
            await until(lambda: seen)
            assert await states_of(system) == ["granted", "waiting"]
            raise ZeroDivisionError

    assert await waiting == first.nodes == list(system.cluster.simulated.nodes)
    assert await states_of(system) == []


async def test_a_wait_that_runs_out_or_is_interrupted_leaves_no_hold(system):
    async with system.client.hold("a"):
        with pytest.raises(TimeoutError, match=r"not granted within 0\.2 s"):
            await system.client.hold("a", wait=0.2).__aenter__()
        seen = []
        waiting = asyncio.create_task(system.client.hold("a", on_change=seen.append).__aenter__())
        await until(lambda: seen)
        waiting.cancel()
        await asyncio.wait([waiting])

        assert await states_of(system) == ["granted"]


async def test_the_synchronous_client_releases_after_ctrl_c_in_the_wait(system):
    """Only the main thread is interrupted, and it runs the system here, so the holder is a process."""
    script = (
        "import signal, sys; from sublet.client import Client\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with Client(gateway=sys.argv[1], token_file=sys.argv[2]) as client:\n"
        "    with client.hold('a', on_change=lambda _: print(flush=True)): pass"
    )
    async with system.client.hold("a"):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", script, *system.access().values(), stdout=asyncio.subprocess.PIPE
        )
        await process.stdout.readline()
        assert await states_of(system) == ["granted", "waiting"]

        process.send_signal(signal.SIGINT)
        await process.communicate()

        assert await states_of(system) == ["granted"]


async def test_a_broken_hold_is_lost(system):
    def hold_and_break():
        ended = threading.Event()
        with (
            Client(**system.access()) as client,
            client.hold("a", on_change=lambda status: status.state == "ended" and ended.set()) as hold,
        ):
            [listed] = client.holds("a")
            assert (listed.task, listed.nodes, hold.lost) == (hold.task, hold.nodes, None)
            assert client.break_hold("a", hold.task).outcome == "cancelled"
            assert ended.wait(30)
            assert hold.lost

    with pytest.raises(HoldLostError):
        await asyncio.to_thread(hold_and_break)


async def test_a_hold_outlasts_a_gateway_but_not_a_lease_of_silence(tmp_path):
    async with one_node(tmp_path, lease="5s") as system:
        with pytest.raises(HoldLostError, match="could not be renewed for 5 s"):
            async with system.client.hold("a") as hold:
                await system.restart_gateway()
                sent = len(system.asked(RenewHold))
                await until(lambda: len(system.asked(RenewHold)) > sent + 1)
                assert hold.lost is None

                await system.stop("gateway")
                await until(lambda: hold.lost)
                system.start_gateway()


async def test_a_borrowed_hold_shows_its_notice(system):
    async with system.client.hold("guest") as hold:
        assert hold.deadline is None
        await system.client.submit("a")
        assert await until(lambda: hold.deadline)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"select": "node."}, "select"),
        ({"token": "db"}, "token db"),
        ({"select": "\udcff"}, "UTF-8"),
        ({"count": 0}, "placement.count"),
    ],
)
async def test_a_refusal_says_why(system, options, words):
    with pytest.raises(RefusedError, match=words):
        await system.client.hold("a", **options).__aenter__()


async def test_a_misspelt_option_is_not_ignored(system):
    with pytest.raises(TypeError, match="hold has no option 'task'"):
        await system.client.hold("a", task="mine").__aenter__()
    with pytest.raises(TypeError, match="placement has no option 'selct'"):
        await system.client.submit("a", placement={"selct": "true"})


@pytest.mark.parametrize(
    "route",
    [
        "POST /v1/holds",
        "GET /v1/holds",
        *(f"POST /v1/holds/{verb}" for verb in ("renew", "release", "break")),
    ],
)
async def test_a_stranger_can_do_nothing_with_a_tenants_holds(system, route):
    await system.call("POST /v1/holds", tenant="a", task="h")
    status, refusal = await system.call(route, "stranger", tenant="a", task="h")
    assert (status, refusal["reason"], len(await states_of(system))) == (403, "Forbidden", 1)
