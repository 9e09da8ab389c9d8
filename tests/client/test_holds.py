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
from tests.servers.gateway.site import pool, site_up


@asynccontextmanager
async def one_node(folder, lease="10m"):
    """`a` reserves it all, so `guest` borrows. No lease ends in a test, so what frees a node is a release."""
    terms = {"submitters": ["office/portal"], "lease": lease, "tokens": []}
    tenants = [document("Tenant", "a", reserved={"cpu": 2}, **terms), document("Tenant", "guest", **terms)]
    pools = [pool("a", minimum=0), pool("guest", minimum=0)]
    rules = {"grids": [document("Grid", "main", grace="10m")], "tenants": tenants, "pools": pools}
    async with site_up(folder, Policy.model_validate(rules)) as site:
        yield site


@pytest.fixture
async def site(tmp_path):
    async with one_node(tmp_path) as site:
        yield site


async def states_of(site):
    return [each.state for each in await site.client.holds("a")]


async def test_holds_take_turns_and_a_block_that_raises_gives_way(site):
    seen = []

    async def second():
        async with site.client.hold("a", on_change=seen.append) as hold:
            return hold.nodes

    with pytest.raises(ZeroDivisionError):
        async with site.client.hold("a") as first:
            waiting = asyncio.create_task(second())
            await until(lambda: seen)
            assert await states_of(site) == ["granted", "waiting"]
            raise ZeroDivisionError

    assert await waiting == first.nodes == list(site.cluster.simulated.nodes)
    assert await states_of(site) == []


async def test_a_wait_that_runs_out_or_is_interrupted_leaves_no_hold(site):
    async with site.client.hold("a"):
        with pytest.raises(TimeoutError, match=r"not granted within 0\.2 s"):
            await site.client.hold("a", wait=0.2).__aenter__()
        seen = []
        waiting = asyncio.create_task(site.client.hold("a", on_change=seen.append).__aenter__())
        await until(lambda: seen)
        waiting.cancel()
        await asyncio.wait([waiting])

        assert await states_of(site) == ["granted"]


async def test_the_synchronous_client_releases_after_ctrl_c_in_the_wait(site):
    """Only the main thread is interrupted, and it runs the site here, so the holder is a process."""
    script = (
        "import signal, sys; from sublet.client import Client\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with Client(gateway=sys.argv[1], token_file=sys.argv[2]) as client:\n"
        "    with client.hold('a', on_change=lambda _: print(flush=True)): pass"
    )
    async with site.client.hold("a"):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", script, *site.access().values(), stdout=asyncio.subprocess.PIPE
        )
        await process.stdout.readline()
        assert await states_of(site) == ["granted", "waiting"]

        process.send_signal(signal.SIGINT)
        await process.communicate()

        assert await states_of(site) == ["granted"]


async def test_a_broken_hold_is_lost(site):
    def hold_and_break():
        ended = threading.Event()
        with (
            Client(**site.access()) as client,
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
    async with one_node(tmp_path, lease="5s") as site:
        with pytest.raises(HoldLostError, match="could not be renewed for 5 s"):
            async with site.client.hold("a") as hold:
                await site.restart_gateway()
                sent = len(site.asked(RenewHold))
                await until(lambda: len(site.asked(RenewHold)) > sent + 1)
                assert hold.lost is None

                await site.stop("gateway")
                await until(lambda: hold.lost)
                site.start_gateway()


async def test_a_borrowed_hold_shows_its_notice(site):
    async with site.client.hold("guest") as hold:
        assert hold.deadline is None
        await site.client.submit("a")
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
async def test_a_refusal_says_why(site, options, words):
    with pytest.raises(RefusedError, match=words):
        await site.client.hold("a", **options).__aenter__()


async def test_a_misspelt_option_is_not_ignored(site):
    with pytest.raises(TypeError, match="hold has no option 'task'"):
        await site.client.hold("a", task="mine").__aenter__()
    with pytest.raises(TypeError, match="placement has no option 'selct'"):
        await site.client.submit("a", placement={"selct": "true"})


@pytest.mark.parametrize(
    "route",
    [
        "POST /v1/holds",
        "GET /v1/holds",
        *(f"POST /v1/holds/{verb}" for verb in ("renew", "release", "break")),
    ],
)
async def test_a_stranger_can_do_nothing_with_a_tenants_holds(site, route):
    await site.call("POST /v1/holds", tenant="a", task="h")
    status, refusal = await site.call(route, "stranger", tenant="a", task="h")
    assert (status, refusal["reason"], len(await states_of(site))) == (403, "Forbidden", 1)
