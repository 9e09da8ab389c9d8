"""A second copy of a service takes over from a leader that is killed, stopped or frozen."""

import asyncio
import json
from base64 import b64decode
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.standby import TENANT, LeaderAndStandby, layout_with_own_process
from sublet.api.events import EVENTS, FROM_APPLICATIONS

FROZEN = ("scaler", "actuator")
SUBLETS_EVENTS = [name for name, event in EVENTS.items() if event not in FROM_APPLICATIONS]


async def test_a_standby_goes_on_from_where_a_killed_scaler_stopped(rig_up):
    async with rig_up(layout_with_own_process("scaler", cores=3)) as rig:
        with LeaderAndStandby(rig, "scaler") as pair:
            await pair.stand_by()
            rig.applications[TENANT].submit(1)
            await rig.until_busy({TENANT: 1})

            await pair.fail(Server.kill)
            rig.applications[TENANT].submit(1)
            await pair.rig.until_busy({TENANT: 2})

    first, second = {event["id"]: event for event in rig.recorder.events["replica-change"]}.values()
    assert (second["data"]["previous"], second["data"]["replicas"]) == (1, 2)
    assert second["subletepoch"] > first["subletepoch"]
    assert rig.recorder.ended() == set()


async def test_sigterm_in_the_middle_of_a_stream_loses_no_event_and_repeats_none(rig_up):
    """Sublet answers each task that it refuses, and each record that it cannot read, with one event."""
    sent = []

    async def stream(topics, until):
        topic = topics.topic("task-submitted")
        async with topics.producer() as producer:
            while not until.done():
                sent.append(task := f"stream-{len(sent)}")
                data = {"task": task, "tenant": TENANT, "placement": {"bare": True}}
                await producer.send(topic, json.dumps(data).encode())
                await producer.send_and_wait(topic, task.encode())

    async def hand_over(pair):
        await pair.rig.until("the stream is under way", lambda: len(events["task-ended"]) > 100)
        await pair.fail(Server.stop)

    async with rig_up(Layout({TENANT: 1}, grace_s=1, processes=[SERVICES])) as rig:
        events = rig.recorder.events
        with LeaderAndStandby(rig, "scaler") as pair:
            await pair.stand_by()
            await rig.until_all_is_read()

            await stream(rig.topics, until=(handing_over := asyncio.create_task(hand_over(pair))))
            await handing_over
            await pair.rig.until_all_is_read()
            await pair.rig.until("all are answered", lambda: len(events["dead-letter"]) >= len(sent))

    refused = Counter(event["data"]["task"] for event in events["task-ended"])
    assert pair.standby.exit_status == 0
    assert {task: refused[task] for task in sent if refused[task] != 1} == {}
    assert Counter(b64decode(e["data"]["original"]).decode() for e in events["dead-letter"]) == Counter(sent)


def cluster_state(plane, namespace):
    objects = json.loads(plane.kubectl("get", "deployments,replicasets,pods", f"-n={namespace}", "-o=json"))
    marks = ("generation", "annotations", "deletionTimestamp")
    return {
        each["metadata"]["uid"]: (each["spec"], *map(each["metadata"].get, marks))
        for each in objects["items"]
    }


async def freeze_and_thaw(rig_up, control_plane, service):
    async with rig_up(replace(layout_with_own_process(service, cores=4), recorded=SUBLETS_EVENTS)) as rig:
        application, events = rig.applications[TENANT], rig.recorder.events

        def snapshot():
            event_counts = {name: len(events[name]) for name in SUBLETS_EVENTS if name != "task-ended"}
            return event_counts, cluster_state(control_plane, rig.installation.name)

        with LeaderAndStandby(rig, service) as pair:
            await pair.stand_by()
            application.submit(1)
            await rig.until_busy({TENANT: 1})
            await rig.until_all_is_read()

            # The frozen leader will wake to a backlog on which it has not acted.
            await pair.fail(Server.freeze)
            application.submit(3)
            await rig.until_busy({TENANT: 4})
            await rig.until_all_is_read()
            before = snapshot()

            await pair.stand_by(Server.thaw)
            await rig.until_all_is_read()

            return before, snapshot(), pair.standby.log.read_text().count("Leading")


@pytest.fixture(scope="module")
def thaws(rig_up, control_plane, side_by_side):
    return side_by_side(partial(freeze_and_thaw, rig_up, control_plane), FROZEN)


@pytest.mark.parametrize("service", FROZEN)
def test_a_leader_that_is_thawed_after_it_was_replaced_changes_nothing(thaws, service):
    before, after, terms = thaws[service].result()

    assert after == before
    assert terms == 1
