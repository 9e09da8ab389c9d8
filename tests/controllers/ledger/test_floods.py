"""A flood or poison of one tenant's changes no decision about another. It does cost time to read."""

import pytest
from pydantic import ValidationError

from sublet.api.envelope import encode
from sublet.api.events import (
    LARGEST_EVENT_BYTES,
    DeadLetter,
    NodeMetric,
    Notice,
    TaskEnded,
    TaskStarted,
    TaskSubmitted,
)
from sublet.controllers.framework.bus import Partition, Record
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.intake import Intake
from tests.scenario import GRACE, Scenario, tenant

MANY_FAULTS = {f"key-{number}": [] for number in range(100)}


def reclaim(flood):
    """Tenant `a` borrows the whole grid, and keeps submitting while `b` takes its half back."""
    grid = Scenario(tenant("a", reserved=2, max_open_tasks=500), tenant("b", reserved=2), capacity=4)
    grid.submit("a", 4).run(until=100).submit("a", flood).submit("b", 2).submit("a", flood)
    return grid.run(until=100 + GRACE - 1).submit("a", flood).run(until=1000)


def test_a_flood_moves_no_step_of_another_tenants_reclaim():
    calm, flooded = reclaim(0), reclaim(400)
    assert len(flooded.events(TaskEnded, reason="TooManyTasks")) == 4 + 3 * 400 - 500
    assert flooded.times(Notice) == calm.times(Notice) == [100, 100]
    assert flooded.starts("b") == calm.starts("b")
    assert len(calm.starts("b")) == 2


def test_a_borrower_cannot_make_its_eviction_too_large_to_publish():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=100)
    worker = grid.worker_of("a:1")
    grid.tell(*(TaskStarted(task=f"{n:x>253}", tenant="a", worker=worker) for n in range(5000)))
    grid.submit("b").run(until=1000)
    assert grid.evicted_tasks
    assert grid.starts("b")
    assert max(len(encode(envelope)) for envelope in grid.log) <= LARGEST_EVENT_BYTES


def test_poison_costs_one_dead_letter_each_and_holds_up_nothing_behind_it():
    poison = [b"\xff", b"[]", b'{"tenant": "a"}', b'{"task": ' + b"[" * 5000, b" " * (2**20 + 1)] * 3
    partition = Partition("sublet.task-submitted", 0)
    records = [
        Record(partition=partition, offset=offset, time=0, value=value, headers=())
        for offset, value in enumerate([*poison, b'{"task": "t", "tenant": "b"}'])
    ]
    *letters, news = Intake(MemoryStore(), Shard()).step(records, Now(0, 0))
    assert [type(each.event) for each in letters] == [DeadLetter] * len(poison)
    assert letters[-1].event.reason == "EventTooLarge"
    assert [event.tenant for event, _, _ in news.events] == ["b"]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (TaskSubmitted, {"task": "t", "tenant": "a", "pool": [None] * 100}),
        (TaskSubmitted, {"task": "t", "tenant": "a", "requests": MANY_FAULTS}),
        *(
            (NodeMetric, {"node": "n", name: MANY_FAULTS})
            for name in ("allocatable", "usage", "labels", "values")
        ),
        (NodeMetric, {"node": "n", "pods": [{}] * 100}),
        (NodeMetric, {"node": "n", "pods": [{"name": "p", "usage": MANY_FAULTS}]}),
    ],
)
def test_a_collection_full_of_faults_is_read_only_up_to_the_first(model, data):
    with pytest.raises(ValidationError) as refusal:
        model.model_validate(data)
    assert refusal.value.error_count() <= 2
