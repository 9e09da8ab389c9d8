"""A ledger by itself, as the gateways see it."""

from dataclasses import replace
from itertools import count

from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.messages.departures import Departure, Stage
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import (
    ClaimTask,
    FinishAttempt,
    PublishEvent,
    RenewLease,
    Replies,
    Request,
    Requests,
    WatchTask,
)
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.harness import LedgerHarness
from tests.scenario import pool, tenant

GIB = 2**30
TIERS = (pool("small", size={"memory": 2 * GIB}, concurrency=2), pool("big", size={"memory": 8 * GIB}))


class QueueHarness(LedgerHarness):
    """Tenant `a` uses Sublet's queue. By default it has one pool, with the workers w1 and w2."""

    def __init__(self, *pools, others=(), **spec):
        self.replies, self._ids = {}, map(str, count())
        super().__init__(tenant("a", *pools, queue="sublet", **spec), *others)
        for worker in () if pools else ("w1", "w2"):
            self.add_worker(worker)

    def request(self, body, caller=None, tenant="a"):
        """The reply, or `None` while the request waits. `self.last` is its id."""
        self.last = next(self._ids)
        self.step(Requests(0, [Request(self.last, tenant, body, caller)]))
        return self.replies.get(self.last)

    def collect(self, outputs):
        super().collect(outputs)
        self.replies.update(item for each in outputs if isinstance(each, Replies) for item in each.items)

    def submit(self, task="t", **fields):
        return self.request(PublishEvent(TaskSubmitted(task=task, tenant="a", **fields)))

    def claim(self, worker, claim=None, wait_s=0):
        return self.request(ClaimTask(worker, claim or f"claim-{next(self._ids)}", wait_s))

    def renew(self, worker, lease, **fields):
        return self.request(RenewLease(worker, lease.task, lease.attempt, **fields))

    def finish(self, worker, lease, outcome="succeeded", **fields):
        return self.request(FinishAttempt(worker, lease.task, lease.attempt, outcome, **fields))

    def run(self, worker, outcome="succeeded", **fields):
        self.finish(worker, lease := self.claim(worker), outcome, **fields)
        return lease

    def status(self, task="t"):
        return self.request(WatchTask(task))

    def plan(self, worker, stage, claim=None):
        departure = stage and Departure(Stage(stage), self.time, self.time + 30, claim)
        return self.step(PlanReport(departures={f"a/{worker}": departure}))

    def change_pod(self, worker, **fields):
        worker_pod = self._worker_pods[f"a/{worker}"]
        worker_pod = self._worker_pods[f"a/{worker}"] = replace(
            worker_pod, pod=replace(worker_pod.pod, **fields)
        )
        return self.step(ClusterReport(worker_pods={f"a/{worker}": worker_pod}))
