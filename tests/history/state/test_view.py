import asyncio
from random import Random

import pytest

from loadtest.stack.waiting import until
from sublet.adapters.bus.memory import MemoryBus
from sublet.api.envelope import encode
from sublet.controllers.framework.bus import Outgoing, Topic
from sublet.history.reading.topics import follow
from sublet.history.state.series import MOST_POINTS
from sublet.history.state.view import InstallationView
from sublet.history.status import status_of
from sublet.runtime.topics import Topics
from tests.history.events import START, at, eviction, notice, run, worker


def view_of(envelopes):
    view = InstallationView()
    for envelope in envelopes:
        view.on_event(envelope)
    return view


def counts(view):
    [pool] = status_of(view, view.last_event_at).pools
    return pool.workers, pool.busy, pool.noticed, pool.waiting


@pytest.mark.parametrize("seed", range(20))
def test_events_that_repeat_and_come_in_any_order_give_the_same_status(seed):
    events = 2 * [
        *(worker(0, "w1", "starting"), worker(1, "w1"), worker(1, "w2"), worker(1, "w3")),
        *(*run("done", "w1", 0, 1, 2), *run("runs", "w1", 0, 3), *run("victim", "w2", 0, 1, 8, "evicted")),
        *(notice(5, "w2"), eviction(8, "w2", "victim"), worker(8, "w2", "gone")),
        *(notice(5, "w3"), notice(6, "w3", "withdrawn"), notice(7, "w1")),
    ]
    Random(seed).shuffle(events)

    assert counts(view_of(events)) == (2, 1, 1, 1)


def test_in_sublets_own_queue_a_failed_attempt_leaves_the_task_open():
    events = [worker(0, "w1"), *run("t", "w1", 0, 1, 2, "failed", source="sublet/ledger")]

    assert counts(view_of(events)) == (1, 0, 0, 1)
    assert counts(view_of([*events, at(2, "task-ended", task="t", outcome="failed")])) == (1, 0, 0, 0)


def test_the_newest_queue_depth_replaces_the_count():
    events = [worker(0, "w1"), at(2, "queue-depth", waiting=7), at(1, "queue-depth", waiting=9)]

    assert counts(view_of(events))[3] == 7


def test_a_failed_reading_is_told_of_and_keeps_the_last_counts():
    events = [worker(0, "w1"), worker(0, "w2"), at(1, "queue-depth", waiting=7, busy=["w2"])]
    assert counts(view_of(events)) == (2, 1, 0, 7)

    events.append(at(2, "queue-depth", waiting=1, failure={"reason": "TimedOut", "message": "It is slow."}))
    assert counts(view_of(events)) == (2, 2, 0, 7)
    assert any(line.endswith("(TimedOut). It is slow.") for line in status_of(view_of(events), START).unknown)

    events.append(at(3, "queue-depth", waiting=0, busy=[]))
    assert counts(view_of(events)) == (2, 0, 0, 0)
    assert not any("TimedOut" in line for line in status_of(view_of(events), START).unknown)


def test_what_is_kept_does_not_grow_with_the_past():
    def life(n):
        name = f"w{n}"
        return (
            worker(n, name),
            *run(f"t{n}", name, n, n + 0.1, n + 0.3),
            notice(n + 0.3, name),
            worker(n + 0.5, name, "gone"),
        )

    view = view_of(event for n in range(1400) for event in life(n))

    [points] = view.series(view.last_event_at).values()
    assert len(view.tasks.known) <= 61 >= len(view.workers.known)
    assert len(points) <= MOST_POINTS
    assert sum(point.notices for point in points) == 1400


async def test_following_reads_the_past_and_then_what_comes():
    bus, topics, view, caught_up = MemoryBus(), Topics(), InstallationView(), asyncio.Event()
    await bus.create([Topic(each.name, 2, None) for each in topics.public()])

    async def send(*envelopes):
        await bus.send([Outgoing(topics.of_event(type(e.event)), encode(e)) for e in envelopes])

    await send(worker(0, "w1"), *run("t1", "w1", 0, 1))
    await bus.send([Outgoing("sublet.task-submitted", b"no event")])
    following = asyncio.create_task(follow(bus, topics, view, caught_up, lambda: START + 600))
    await caught_up.wait()
    before = counts(view)
    await send(at(2, "task-submitted", task="t2", payload="secret"))
    await until(lambda: following.done() or "a/t2" in view.tasks.known)
    assert not following.done(), following.exception()
    following.cancel()

    assert (before, counts(view)) == ((1, 1, 0, 0), (1, 1, 0, 1))
    assert view.tasks.known["a/t2"].submission.payload is None


def test_a_name_that_is_used_again_is_a_new_task_and_repeats_of_the_old_one_do_not_end_it():
    first = [worker(0, "w1"), *run("t", "w1", 0, 1, 2)]
    assert counts(view_of([*first, at(3, "task-submitted", task="t"), *first])) == (1, 0, 0, 1)
    assert counts(view_of([*first, *run("t", "w1", 3, 4), *first])) == (1, 1, 0, 0)


def test_neither_a_late_failure_nor_the_refusal_of_a_namesake_ends_a_task():
    events = [worker(0, "w1"), worker(0, "w2"), *run("t", "w1", 0, 1), *run("t", "w2", 0, 3)]
    events.append(at(4, "task-finished", task="t", worker="w1", outcome="failed"))
    events.append(at(5, "task-ended", task="t", outcome="refused", reason="NameInUse"))
    assert counts(view_of(events)) == (2, 1, 0, 0)


@pytest.mark.parametrize("outcome", ["succeeded", "cancelled"])
def test_an_external_task_that_is_reported_through_a_gateway_ends_without_a_task_ended(outcome):
    events = [worker(0, "w1"), *run("t", "w1", 0, 1, 2, outcome, source="sublet/ledger")]

    assert counts(view_of(events)) == (1, 0, 0, 0)
