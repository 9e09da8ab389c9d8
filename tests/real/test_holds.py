"""Holds and tasks of several workers, on Kafka and Kubernetes, with real workers."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack
from itertools import count

import pytest
import pytest_asyncio

from loadtest.stack.waiting import PATIENCE_S
from sublet.controllers.reserver.holds import SETTLING_S
from tests.real.holds_rig import shared_holds_rig

pytestmark = pytest.mark.asyncio(loop_scope="module")

EXCLUSIVE = {"token": "db", "placement": {"exclusive": True}, "max_attempts": 1}
LINGER_S = 2 * SETTLING_S
"""Longer than an empty node takes to be granted."""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def grid(kafka, control_plane, tmp_path_factory):
    async with shared_holds_rig(kafka, control_plane, tmp_path_factory.mktemp("sublet")) as grid:
        yield grid


@pytest.fixture
def host(grid, numbers=count()):  # noqa: B008
    """The only node with the token. It has room for three workers."""
    with grid.node(f"db{next(numbers)}", "3500m", token="db") as name:
        yield name


def waiting_for(file):
    return f"until [ -e {file} ]; do sleep 0.1; done"


async def outcome_of(grid, task):
    return (await grid.client.wait("a", task, PATIENCE_S)).outcome


async def test_an_exclusive_task_runs_alone_once_its_host_has_drained(grid, host, tmp_path):
    (trace := tmp_path / "diary").touch()

    async def submit(task, word, script="true", **options):
        payload = f"echo {word} >>{trace}; {script}"
        await grid.client.submit("a", task=task, payload=payload, **{"token": "db"} | options)

    async def keep_submitting():
        for number in count():
            await submit(f"small-{number}", "small", job="small")
            await asyncio.sleep(0.2)

    def words():
        return trace.read_text().split()

    grid.add_daemon(host)
    [daemon] = await grid.until("the daemon runs", lambda: grid.pods_on(host))
    for number in range(3):
        await submit(f"long-{number}", "long", f"{waiting_for(tmp_path / str(number))}; echo end >>{trace}")
    await grid.until("three tasks run", lambda: len(words()) == 3)
    stream = asyncio.create_task(keep_submitting())
    try:
        await submit("alone", "alone", f"{waiting_for(tmp_path / 'go')}; echo end >>{trace}", **EXCLUSIVE)
        await grid.until("the host is locked", lambda: grid.is_locked(host))
        for number in range(3):
            assert len(grid.pods_on(host)) == 4 - number
            (tmp_path / str(number)).touch()
            if number < 2:
                await grid.until("its worker has gone", lambda n=number: len(grid.pods_on(host)) == 3 - n)
        await grid.until("it runs", lambda: "alone" in words() and grid.events_of("task-placed", "alone"))
        assert grid.pods_on(host) == {daemon, *grid.events_of("task-placed", "alone")[0]["workers"]}
        (tmp_path / "go").touch()
        await grid.until("small tasks run there again", lambda: "small" in words())
    finally:
        stream.cancel()
        await grid.client.cancel("a", job="small")

    assert words()[:9] == [*["long"] * 3, *["end"] * 3, "alone", "end", "small"]
    assert await outcome_of(grid, "alone") == "succeeded"
    await grid.until_free(host, "alone")
    assert grid.states_of("alone") == ["draining", "granted", "released"]
    assert daemon in grid.pods_on(host)


@pytest.mark.parametrize("ending", ["failure", "timeout", "cancellation", "lost-worker"])
async def test_the_host_is_free_again_however_the_task_ends(grid, host, tmp_path, ending):
    (mark := tmp_path / "worker").touch()
    script = f"echo $PPID >{mark}; {'exit 1' if ending == 'failure' else 'sleep 600'}"
    limit = {"timeout": 2} if ending == "timeout" else {}
    await grid.client.submit("a", task=ending, payload=script, **EXCLUSIVE, **limit)
    worker = int(await grid.until("it runs", mark.read_text))

    match ending:
        case "cancellation":
            await grid.client.cancel("a", ending)
        case "lost-worker":
            os.kill(worker, signal.SIGKILL)

    assert await outcome_of(grid, ending) == ("cancelled" if ending == "cancellation" else "failed")
    await grid.until_free(host, ending)
    await grid.until("its worker has gone", lambda: not grid.pods_on(host))


async def test_a_task_whose_node_is_lost_gives_up_its_hold_and_gets_another(grid, host, tmp_path):
    script = f"[ -e {tmp_path}/ran ] || {{ touch {tmp_path}/ran; sleep 600; }}"
    await grid.client.submit("a", task="moved", payload=script, **EXCLUSIVE)
    await grid.until("it runs", (tmp_path / "ran").exists)

    grid.plane.remove_node(host)

    await grid.until("it is released", lambda: "released" in grid.states_of("moved"))
    with grid.node("spare", "2", token="db") as spare:
        assert await outcome_of(grid, "moved") == "succeeded"
        await grid.until("the spare has no lock", lambda: not grid.is_locked(spare))
    assert [each["nodes"] for each in grid.events_of("task-placed", "moved")] == [[host], [spare]]


async def test_nothing_is_granted_while_a_pod_that_raced_the_lock_is_there(grid, host):
    def burst():
        """Create pods until just after the lock, so that some are being bound then and some come too late."""
        for number in range(100):
            is_last = grid.is_locked(host)
            grid.add_foreign_pod(f"racer-{number}", host)
            if is_last:
                break

    async def hold():
        async with grid.client.hold("a", token="db", wait=PATIENCE_S) as hold:
            return hold.task, time.time(), grid.pods_on(host)

    bursting = asyncio.create_task(asyncio.to_thread(burst))
    await grid.until("the first is bound", lambda: grid.pods_on(host))
    holding = asyncio.create_task(hold())
    await bursting
    await grid.until("the host is locked", lambda: grid.is_locked(host))

    _, *others = grid.pods_on(host)
    for name in others:
        grid.remove_pod(name)
    await asyncio.wait([holding], timeout=LINGER_S)
    emptied_at = time.time()
    for name in grid.pods_on(host):
        grid.remove_pod(name)

    task, granted_at, pods_at_the_grant = await holding
    assert (pods_at_the_grant, granted_at > emptied_at) == (set(), True)
    await grid.until_free(host, task)


async def test_a_hold_is_found_again_when_the_reserver_is_killed_in_each_state(grid, host):
    reserver, seen, done = grid.rig.installation.processes["reserver"], [], asyncio.Event()

    async def hold():
        select = "'chosen' in node.labels"
        async with grid.client.hold("a", token="db", select=select, on_change=seen.append) as hold:
            await done.wait()
            reserver.restart()
        return hold

    async def kill_when(state):
        await grid.until(f"it is {state}", lambda: seen and seen[-1].state == state)
        terms = reserver.log.read_text().count("Leading")
        reserver.restart()
        await grid.until("the reserver is back", lambda: reserver.log.read_text().count("Leading") > terms)
        assert [each.state for each in await grid.client.holds("a")] == [state]

    grid.add_foreign_pod("lodger", host)
    await grid.until("the pod is bound", lambda: grid.pods_on(host))
    holding = asyncio.create_task(hold())
    await kill_when("waiting")
    grid.plane.admin.request("PATCH", f"/api/v1/nodes/{host}", {"metadata": {"labels": {"chosen": ""}}})
    await kill_when("draining")
    assert grid.is_locked(host)
    grid.remove_pod("lodger")
    await kill_when("granted")
    assert grid.is_locked(host)
    done.set()

    held = await holding
    await grid.until_free(host, held.task)
    assert (held.nodes, grid.states_of(held.task)) == ([host], ["draining", "granted", "released"])


async def test_four_workers_on_different_hosts_start_whole_on_a_busy_grid(grid, tmp_path):
    b = grid.rig.applications["b"]
    with ExitStack() as nodes:
        names = [nodes.enter_context(grid.node(f"plain{number}", "2")) for number in range(4)]
        b.submit(20)
        await grid.rig.until_busy({"b": 8})
        await grid.client.submit(
            "a",
            task="four",
            payload=f"echo $HOSTNAME $SUBLET_HOSTS >{tmp_path}/$SUBLET_INDEX",
            placement={"count": 4, "topology": "DifferentHosts"},
        )
        await grid.until("four workers have notice", lambda: len(b.noticed) == 4)

        last, *others = b.noticed
        b.finish(others)
        await grid.until("three have gone", lambda: grid.rig.recorder.bound()["b"] == 5)
        with pytest.raises(TimeoutError, match="still waiting"):
            await grid.client.wait("a", "four", LINGER_S)
        assert list(tmp_path.iterdir()) == []
        b.finish([last])

        assert await outcome_of(grid, "four") == "succeeded"
        [placed] = await grid.until("it is recorded", lambda: grid.events_of("task-placed", "four"))
        assert sorted(placed["nodes"]) == names
        assert [(tmp_path / str(index)).read_text().split() for index in range(4)] == [
            [worker, ",".join(placed["nodes"])] for worker in placed["workers"]
        ]
        assert b.interrupted == []
