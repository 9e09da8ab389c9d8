"""The task events of a tenant's own pods."""

import pytest

from loadtest.stack.rigs.stores import SavedRows
from sublet.api.envelope import OBSERVER_SOURCE, Envelope, encode
from sublet.api.events import PodTerms, TaskEvent, TaskSubmitted
from sublet.controllers.framework.bus import Partition, Record
from sublet.controllers.framework.cluster import ClusterDelta, Node, Pod, PodProfile
from sublet.controllers.framework.controller import Emit, Now, Shard
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.intake import Intake, read_own_record
from sublet.controllers.observer.service import Observer
from tests.own_pods import own_pods
from tests.scenario import policy, tenant

KEY = "default/p"
PROFILE = PodProfile("Job/x", 7, {"pool": "a", "sublet.dev/gang": "g"}, preemptible=False, gang_size=2)
GATED = Pod("default", "p", "uid", {"cpu": 2500, "pods": 1000}, gated=True, profile=PROFILE)
RUNNING = GATED.changed(gated=False, node="n", ready=True)


class Observed:
    """With `restarts`, a new observer lists the cluster for every step."""

    def __init__(self, restarts=False):
        self._rows, self._restarts, self._pods = SavedRows(), restarts, {}
        self.observer = None
        self.time = 0

    def see(self, pod, outcome=None, after=1):
        self.time += after
        outcomes = {"uid": outcome} if outcome else {}
        inputs = [ClusterDelta(pods={KEY: pod}, outcomes=outcomes)]
        if self.observer is None or self._restarts:
            if self.observer:
                self._rows.save()
            self.observer = Observer(self._rows.reopen(), Shard())
            listed = ClusterDelta(True, {"n": Node("n", {})}, {KEY: pod} if pod else {}, outcomes=outcomes)
            inputs = [policy(tenant("a", own_pods())), listed]
        self.outputs = self.observer.step(inputs, Now(self.time, self.time))
        self.events = [
            o.event for o in self.outputs if isinstance(o, Emit) and isinstance(o.event, TaskEvent)
        ]
        return [
            " ".join(filter(None, [e.name, getattr(e, "outcome", ""), getattr(e, "reason", "")]))
            for e in self.events
        ]


def test_a_gated_pod_is_reported_before_anything_is_journalled_and_submitted_in_the_next_step():
    seen = Observed()
    assert seen.see(GATED) == []
    assert any(isinstance(each, ClusterReport) and each.worker_pods for each in seen.outputs)
    assert seen.observer.next_deadline() <= seen.time

    seen.see(GATED)

    terms = PodTerms(preemptible=False, gang="g", gang_size=2, pod_set=seen.events[0].own_pod.pod_set)
    assert terms.pod_set
    assert seen.events == [
        TaskSubmitted(task="p", tenant="a", pool="a", priority=7, requests={"cpu": 2.5}, own_pod=terms)
    ]
    assert seen.observer.next_deadline() is None


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("changes", "outcome", "ending"),
    [
        ({}, "succeeded", ["task-finished succeeded"]),
        ({}, "oom", ["task-finished oom"]),
        ({"deadline": 100}, "failed", ["task-finished failed"]),
        ({"deadline": 2, "killed_at": 30}, "succeeded", ["task-finished succeeded"]),
        (
            {"deadline": 2, "killed_at": 30},
            "failed",
            ["task-finished evicted", "task-ended cancelled Evicted"],
        ),
        ({"killed_at": 30}, "failed", ["task-ended cancelled PodDeleted"]),
        ({}, None, ["task-ended cancelled PodDeleted"]),
    ],
)
def test_each_event_is_written_once_and_the_last_says_how_the_pod_ended(restarts, changes, outcome, ending):
    seen = Observed(restarts)

    assert seen.see(RUNNING) == ["task-submitted", "task-started"]
    assert seen.see(RUNNING.changed(**changes)) == []
    assert seen.see(None, outcome) == ending
    assert seen.see(None) == []


def test_a_new_pod_under_the_same_name_is_submitted_later_than_the_old_one_ends():
    seen = Observed()
    seen.see(RUNNING)

    assert seen.see(again := RUNNING.changed(uid="new")) == ["task-ended cancelled PodDeleted"]
    assert seen.see(again, after=0) == []
    assert seen.see(again, after=0.01) == ["task-submitted", "task-started"]


@pytest.mark.parametrize(("source", "is_read"), [(OBSERVER_SOURCE, False), ("application", True)])
def test_the_ledger_gets_none_of_these_events_from_either_topic(source, is_read):
    value = encode(Envelope("1", source, 0, TaskSubmitted(task="p", tenant="a")))
    record = Record(
        partition=Partition("sublet.task-submitted", 0), offset=0, value=value, time=0, headers=()
    )

    assert bool(Intake(MemoryStore(), Shard()).step([record], Now(0, 0))) == is_read
    assert bool(read_own_record(record, "a")) == is_read
