"""Real Celery processes on a real Redis, with the gateway and the services in the test's own loop."""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from redis import Redis

from loadtest.stack.process import Server
from loadtest.stack.servers.celery import celery_worker
from loadtest.stack.servers.redis import redis
from loadtest.stack.waiting import PATIENCE_S, until
from sublet.api.events import TaskStarted, TaskSubmitted
from sublet.celery import outbox
from sublet.client import RefusedError, SubletError
from sublet.controllers.framework.messages.requests import PublishEvent
from tests.servers.gateway.conftest import system

__all__ = ["system"]
pytestmark = pytest.mark.real


class Shop:
    def __init__(self, system, broker, folder):
        self.system, self.broker, self.folder = system, broker, folder

    def environment(self, **options):
        return {
            "PYTHONPATH": str(Path(__file__).parent),
            "SHOP_REDIS": self.broker,
            "SHOP_REPORT": json.dumps({"tenant": "own", **options}),
            # A name, which a publisher may have to look up while it exits.
            "SUBLET_GATEWAY": f"localhost:{self.system.port}",
            "SUBLET_TOKEN_FILE": str(self.system.access()["token_file"]),
            "SUBLET_WORKER": "own-1",
        }

    async def publish(self, *lines, **options):
        """From a program that exits at once. Returns what it logged."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "\n".join(["from shop import *", *lines])),
            env=os.environ | self.environment(**options),
            stderr=asyncio.subprocess.PIPE,
        )
        _, logged = await process.communicate()
        assert process.returncode == 0, logged
        return logged.decode()

    def worker(self):
        log = self.folder / "worker.log"
        return Server("Celery", celery_worker("shop"), log=log, environment=self.environment())

    def told(self, task):
        events = [each.question.event for each in self.system.asked(PublishEvent)]
        return [event for event in events if event.task == task]

    async def ended(self, task):
        return await self.system.client.wait("own", task, 2 * PATIENCE_S)


@pytest.fixture
def shop(system, tmp_path):
    with redis(tmp_path) as broker:
        yield Shop(system, broker, tmp_path)


async def test_every_way_that_a_task_can_go_is_reported(shop):
    hows = ("succeed", "fail", "retry", "requeue", "die", "replace", "nest")
    publishing_from = time.time()
    logged = await shop.publish(
        f"for how in {hows}: act.apply_async([how], task_id=how)",
        "crash.apply_async(task_id='crash')",
        "act.apply_async(['succeed'], task_id='revoked', expires=-1)",
        "act.apply_async(['succeed'], task_id='later', countdown=3000)",
    )
    published_by = time.time()
    assert "Sublet" not in logged
    assert (await shop.system.client.status("own", "succeed")).state == "waiting"

    with shop.worker():
        ends = {task: await shop.ended(task) for task in (*hows, "crash", "revoked")}

    assert {task: status.outcome for task, status in ends.items()} == {
        **dict.fromkeys(("succeed", "retry", "requeue", "die", "nest"), "succeeded"),
        **dict.fromkeys(("fail", "replace", "crash"), "failed"),
        "revoked": "cancelled",
    }
    assert {status.worker for status in ends.values()} == {"own-1"}
    assert {event.concurrency for event in shop.told("succeed") if isinstance(event, TaskStarted)} == {1}
    assert publishing_from <= shop.told("later")[0].not_before.timestamp() - 3000 <= published_by
    runs = [event for event in shop.told("retry") if not isinstance(event, TaskSubmitted)]
    assert [(event.attempt, getattr(event, "outcome", "started")) for event in runs] == [
        *((1, "started"), (1, "evicted"), (2, "started"), (2, "succeeded"))
    ]
    assert [event.attempt for event in shop.told("requeue") if isinstance(event, TaskStarted)] == [1, None]
    assert (await shop.system.client.status("own", "later")).state == "waiting"
    assert shop.told("eager") == []


async def test_queues_name_their_pools_and_arguments_stay_private(shop):
    logged = await shop.publish(
        "for queue in ('celery', 'mail', 'other'): act.apply_async(['secret'], task_id=queue, queue=queue)",
        pools={"celery": "own", "mail": "missing"},
    )

    assert shop.told("celery") == [TaskSubmitted(tenant="own", task="celery", pool="own", kind="shop.act")]
    assert shop.told("other") == []
    assert "Tenant own has no Pool named missing." in logged


async def test_a_forked_publisher_reports_its_own_tasks_and_not_its_parents(shop):
    await shop.publish(
        "act.apply_async(['succeed'], task_id='before')",
        "child = os.fork()",
        "app._after_fork()",
        "act.apply_async(['succeed'], task_id='parent' if child else 'child')",
        "child and os.wait()",
    )

    assert [len(shop.told(task)) for task in ("before", "parent", "child")] == [1, 1, 1]


async def test_an_application_publishes_and_exits_while_sublet_is_away(shop):
    await shop.system.stop("gateway")

    logged = await shop.publish("for _ in range(3): act.delay('succeed')")

    assert Redis.from_url(shop.broker).llen("celery") == 3
    assert "did not reach Sublet: 3." in logged


async def test_the_newest_events_are_kept_until_sublet_is_back(system, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_BUFFERED", 2)
    await system.stop("gateway")
    box = outbox.TaskEventOutbox(system.access())
    box.put(TaskSubmitted(tenant="own", task="0"))
    await until(lambda: "kept until Sublet answers" in caplog.text)
    for task in "1234":
        box.put(TaskSubmitted(tenant="own", task=task))

    system.start_gateway()
    await until(lambda: "4" in {each.question.event.task for each in system.asked(PublishEvent)})
    await asyncio.to_thread(box.flush)

    known = []
    for task in "01234":
        with suppress(RefusedError):
            known.append((await system.client.status("own", task)).task)
    assert known == ["0", "3", "4"]
    assert "dropped while Sublet was away: 2." in caplog.text


async def test_a_task_whose_pool_is_not_there_yet_is_sent_again_and_holds_up_no_other(system, monkeypatch):
    def times_sent(task):
        return sum(each.question.event.task == task for each in system.asked(PublishEvent))

    monkeypatch.setattr(outbox, "POLICY_WAIT_S", 3)
    box = outbox.TaskEventOutbox(system.access())
    box.put(TaskSubmitted(tenant="own", task="early", pool="missing"))
    await until(lambda: times_sent("early"))
    box.put(TaskSubmitted(tenant="own", task="other"))

    await until(lambda: times_sent("other") and times_sent("early") > 1)
    await asyncio.to_thread(box.flush)


def test_a_bad_address_fails_at_once():
    with pytest.raises(SubletError, match="is not a gateway's URL"):
        outbox.TaskEventOutbox({"gateway": "ftp://127.0.0.1"})
