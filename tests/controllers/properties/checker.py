"""Runs the auditor, and makes the stricter checks that a simulation's known nodes and exact clock allow."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict, deque

from sublet.api.events import REMOVED_AS_IDLE
from sublet.api.policy import key_of
from sublet.controllers.framework.messages.departures import DRAIN_LATENCY_S
from sublet.controllers.scaler.pod_health.pool import READY_FOR_S
from sublet.history.audit import Auditor, Tolerance
from sublet.history.audit.model import granted
from sublet.history.audit.quotas import exact, excess

OWN_GRACE_S = 30


def size(pool):
    return {**pool.spec.worker.requests, "pods": 1}


def total(workers):
    amounts = defaultdict(int)
    for worker in workers:
        for name, need in size(worker.pool).items():
            amounts[name] += need
    return Counter(amounts)


def fits(pool, used, bound):
    return all(used[name] + need <= bound.get(name, math.inf) for name, need in size(pool).items())


class RuleChecker:
    """`informed` says that no event is late or lost, so the services know what the checker knows."""

    def __init__(self, world, nodes, informed):
        self.world, self.nodes, self.informed = world, nodes, informed
        self.grid, self.pools = world.policy.grids[0].spec, {pool.name: pool for pool in world.policy.pools}
        self.tenants = {tenant.name: tenant.spec for tenant in world.policy.tenants}
        self.auditor = Auditor(world.policy, Tolerance(lag_s=0 if informed else math.inf))
        self.audited_pools = {pool.name: self.auditor.model.pools[pool.key] for pool in world.policy.pools}
        self.workers, self.submitted, self.open, self.ended = {}, {}, defaultdict(set), set()
        self.ready, self.draining, self.chosen, self.idle_since = set(), set(), set(), {}
        self.seen = Counter()
        self.proven_at = {}
        """By pool, when its first pod took a task, or had been Ready for long enough."""
        self.owed_since, self.arrived, self.blocked_since = defaultdict(deque), Counter(), {}
        self.removed_at = []
        """When idle workers were chosen to go."""
        self.time = world.workload.start

    # Queries

    def of(self, tenant=None, pool=None):
        """The workers that are not on their way out."""
        pools = [pool] if pool else self.world.policy.pools_of[tenant] if tenant else self.pools.values()
        return [worker for each in pools for worker in self.audited_pools[each.name].staying.values()]

    def for_tasks(self, pool):
        tasks = len(self.open[pool.name])
        wanted = max(
            math.ceil(tasks / pool.spec.worker.concurrency), sum(bool(w.tasks) for w in self.of(pool=pool))
        )
        return min(wanted, pool.spec.max_replicas or wanted)

    def wanted(self, pool):
        return max(self.for_tasks(pool), pool.spec.min_replicas)

    def borrows(self, tenant):
        """Here no reservation ever shrinks, which the auditor must allow for."""
        return excess(self.auditor.model.used([tenant], granted), exact(self.tenants[tenant].reserved))

    def grace(self, tenant):
        return self.grid.grace if self.tenants[tenant].grace is None else self.tenants[tenant].grace

    def kept_from(self, tenant):
        return sum(
            max(0, spec.reserved["cpu"] - spec.lend_limit["cpu"] - total(self.of(name))["cpu"])
            for name, spec in self.tenants.items()
            if spec.lend_limit and name != tenant
        )

    def has_room(self, pool, workers):
        """Whether one more worker fits the grid and some node, beside these workers."""
        used = total(workers) + Counter(cpu=self.kept_from(pool.spec.tenant))
        return fits(pool, used, self.grid.capacity) and any(
            fits(
                pool,
                total(w for w in workers if w.node == name),
                {r: n / 1000 for r, n in node.allocatable.items()},
            )
            for name, node in self.nodes.items()
            if pool.spec.node_selector.items() <= node.labels.items()
        )

    def owed(self, pool):
        """Workers that a pool wants and its reservation has room for, where its tenant need not choose."""
        tenant, reserved = pool.spec.tenant, self.tenants[pool.spec.tenant].reserved
        used = Counter()
        for other in self.world.policy.pools_of[tenant]:
            held = len(self.of(pool=other))
            workers = held if other is pool else max(held, self.wanted(other) + bool(self.of(pool=other)))
            used += Counter({name: need * workers for name, need in size(other).items()})
        room = min((amount - used[name]) // size(pool)[name] for name, amount in reserved.items())
        return int(max(0, min(room, self.wanted(pool) - len(self.of(pool=pool)))))

    # Events

    def delivered(self, envelope):
        event = envelope.event
        self.advance_to(max(self.time, envelope.time))
        if event.name == "task-submitted" and event.task not in self.ended:
            self.open[event.pool].add(event.task)

    def on_event(self, envelope):
        """The handlers see the state as it was before the event."""
        self.advance_to(envelope.time)
        event = envelope.event
        self.seen[event.name] += 1
        getattr(self, "on_" + event.name.replace("-", "_"), lambda event: None)(event)
        assert not (breach := self.auditor.observe(envelope)), breach
        if event.name == "worker-changed" and event.state != "gone":
            self.workers[event.worker] = self.auditor.model.workers[key_of(event.tenant, event.worker)]

    def on_task_submitted(self, event):
        self.submitted[event.task] = event
        if self.tenants[event.tenant].queue == "sublet":
            self.open[event.pool].add(event.task)

    def on_task_started(self, event):
        # A Job's task starts with its container, and so proves nothing.
        if (worker := self.workers.get(event.worker)) and not worker.pool.spec.template_ref:
            self.prove(worker.pool.name, self.time)

    def prove(self, pool, time):
        self.proven_at[pool] = min(time, self.proven_at.get(pool, math.inf))

    def on_task_finished(self, event):
        self.idle_since[event.worker] = self.time
        if event.outcome != "evicted":
            self.ended.add(event.task)
            self.close(event.task)
        elif self.informed or self.tenants[event.tenant].queue == "sublet":
            assert self.workers[event.worker].eviction, f"rule 4: {event.worker} lost a task with no eviction"

    def on_task_ended(self, event):
        self.close(event.task)

    def close(self, task):
        self.open[self.submitted[task].pool].discard(task)

    def on_worker_changed(self, event):
        name, pool = event.worker, self.pools[event.pool]
        if event.state == "gone":
            assert self.workers.pop(name) in self.chosen, f"rule 4: {name} went though it was not chosen"
            return
        assert event.node is not None, f"rule 3: {name} was admitted where it does not fit"
        if name not in self.workers:
            assert pool.spec.node_selector.items() <= self.nodes[event.node].labels.items(), "not selected"
            self.arrived[pool.name] += 1
            self.blocked_since.pop(pool.name, None)
            self.idle_since[name] = self.time
        (self.draining.add if event.reason == "Draining" else self.draining.discard)(name)
        if event.state == "ready" and name not in self.ready:
            self.ready.add(name)
            self.prove(pool.name, self.time + READY_FOR_S)
            self.idle_since[name] = self.time

    def on_replica_change(self, event):
        pool = self.pools[event.pool]
        assert event.previous == (self.audited_pools[pool.name].replicas or 0), (
            "it does not follow the last change"
        )
        assert event.reason != "Kept" or event.replicas <= (pool.spec.max_replicas or math.inf), "rule 1"
        if self.informed and event.replicas > event.previous:
            most = self.wanted(pool) + self.drain(self.of(pool=pool))
            assert event.replicas <= most, "rule 1: more workers than it wants"
        for name in event.remove:
            self.chosen.add(self.workers[name])
            self.removed_at.append(self.time)
            if self.informed and event.reason == "Idle":
                assert self.time >= self.idle_since[name] + pool.spec.idle_after, "rule 1: before idleAfter"

    def on_notice(self, event):
        assert event.worker in self.workers, "notice to a worker that is not there"
        assert event.state != "served" or self.borrows(event.tenant), "rule 5: notice to a reserved worker"

    def on_eviction(self, event):
        if event.reason == REMOVED_AS_IDLE:
            assert not self.informed, "rule 4: a busy worker was removed as idle"
            return
        worker = self.workers[event.worker]
        due = worker.notice.deadline.timestamp() if worker.notice else self.time
        assert self.time == due or due < self.time <= self.trial_ends(event), "rule 6: not when due"
        assert self.borrows(event.tenant), "rule 7: a reserved worker was evicted"
        if self.informed:
            assert sorted(event.tasks) == sorted(worker.tasks), "the eviction names other tasks"
            self.check_needed(event)
        self.chosen.add(worker)

    def trial_ends(self, eviction):
        """Only one victim goes for a template until its first pod has run."""
        return self.proven_at.get(eviction.claimant_pool, math.inf)

    def drain(self, workers):
        """How many of them are being given up."""
        return sum(worker.name in self.draining for worker in workers)

    def check_needed(self, event):
        """Without this eviction, the workers that claimants want would not all fit."""
        claims, claimants = Counter(), set()
        for pool in self.pools.values():
            held, reserved = self.of(pool.spec.tenant), self.tenants[pool.spec.tenant].reserved
            used = total(held)
            for _ in range(self.wanted(pool) + self.drain(held) - len(self.of(pool=pool))):
                if fits(pool, used, reserved):
                    used, claims = used + Counter(size(pool)), claims + Counter(size(pool))
                    claimants.add(pool.spec.tenant)
        assert event.claimant in claimants, "rule 5: an eviction for no claimant"
        if self.world.nodes is None and self.world.linger_s == 0:
            wanted = total(self.of()) + claims + Counter(cpu=self.kept_from(None))
            assert any(wanted[r] > most for r, most in self.grid.capacity.items()), (
                "rule 7: a needless victim"
            )

    # What must hold once an instant is over

    def advance_to(self, time):
        if time > self.time:
            owed = {pool.name: self.owed(pool) for pool in self.pools.values()}
            for pool in self.pools.values():
                if self.world.nodes is None:
                    self.check_claims_are_met(pool, owed[pool.name], time)
                elif self.informed:
                    self.check_claim_that_can_fit(pool, owed[pool.name], time)
                if self.informed:
                    self.check_no_room_is_wasted(pool)
            self.arrived.clear()
            self.time = time

    def promised_by(self, pool, since):
        """Admission is what is timed, so a pod's start is not in this, unless that pod is a trial."""
        trial_ends = self.proven_at.get(pool.name, math.inf if self.of(pool=pool) else -math.inf)
        promised = max(since + self.grace(pool.spec.tenant), trial_ends) + self.grid.kill_after
        # A pod that was already on its way out keeps its own grace.
        earlier = self.removed_at[: bisect_right(self.removed_at, since)][-1:]
        return max(
            [promised, *(at + DRAIN_LATENCY_S + min(self.world.linger_s, OWN_GRACE_S) for at in earlier)]
        )

    def check_claims_are_met(self, pool, owed, until):
        """On one node every claim can fit. A worker ends the oldest wait; demand that falls, the newest."""
        since = self.owed_since[pool.name]
        for _ in range(min(len(since), self.arrived[pool.name])):
            since.popleft()
        while len(since) > owed:
            since.pop()
        since.extend([self.time] * (owed - len(since)))
        if since:
            self.seen["claim"] += 1
            assert until <= self.promised_by(pool, since[0]), (
                f"rule 6: {pool.name} has waited since {since[0]}"
            )

    def check_claim_that_can_fit(self, pool, owed, until):
        """On many nodes, a lone claimant can fit if it does once wholly borrowed workers have gone."""
        rivals = [
            p for p in self.pools.values()
            if p is not pool and self.wanted(p) > len(self.of(pool=p))
            and fits(p, total(self.of(p.spec.tenant)), self.tenants[p.spec.tenant].reserved)
        ]  # fmt: skip
        if owed and not rivals and any(self.has_room(pool, self.unborrowed(node)) for node in self.nodes):
            self.seen["claim"] += 1
            since = self.blocked_since.setdefault(pool.name, self.time)
            assert until <= self.promised_by(pool, since), f"rule 6: {pool.name} has waited since {since}"
        else:
            self.blocked_since.pop(pool.name, None)

    def unborrowed(self, node):
        """The workers that are left when each tenant has given up all that it can, on this node first."""
        left = self.of()
        for worker in sorted(self.of(), key=lambda w: (w.node != node, -size(w.pool)["cpu"])):
            tenant = worker.pool.spec.tenant
            others = [w for w in left if w is not worker and w.pool.spec.tenant == tenant]
            used, reserved = total(others), self.tenants[tenant].reserved
            spare = sum(w.pool is worker.pool for w in others) >= worker.pool.spec.min_replicas
            if spare and all(used[name] >= amount for name, amount in reserved.items()):
                left = [w for w in left if w is not worker]
        return left

    def check_no_room_is_wasted(self, pool):
        if self.for_tasks(pool) <= len(self.of(pool=pool)):
            return
        tenant = self.tenants[pool.spec.tenant]
        limit = {name: tenant.reserved[name] + extra for name, extra in tenant.borrow_limit.items()}
        if any(w.is_departing for w in self.workers.values()) or not fits(
            pool, total(self.of(pool.spec.tenant)), limit
        ):
            return
        collecting = any(self.may_collect(other, pool) for other in self.pools.values() if other is not pool)
        assert collecting or not self.has_room(pool, self.of()), f"rule 3: {pool.name} could use free room"

    def may_collect(self, pool, rival):
        held = self.of(pool=pool)
        lacking = self.wanted(pool) + bool(self.drain(held)) > len(held)
        return lacking and (
            self.world.nodes or not self.has_room(pool, self.of()) or size(pool) != size(rival)
        )

    def check_the_end(self):
        assert not (breach := self.auditor.finish()), breach
        assert self.auditor.model.is_complete, "the auditor has taken the run for part of a longer one"
        for pool in self.pools.values():
            replicas = self.audited_pools[pool.name].replicas or 0
            assert replicas == len(self.of(pool=pool)), "replicas differ from the pods"
            assert replicas <= pool.spec.min_replicas, f"rule 1: {pool.name} never settled"
        assert not any(w.notice or w.is_departing for w in self.workers.values()), (
            "a departure was left hanging"
        )
        for task, event in self.submitted.items():
            pool = self.pools[event.pool]
            if self.informed and task not in self.ended:
                assert not self.could_run(pool), f"rule 8: {task} never ran to its end"

    def could_run(self, pool):
        tenant = self.tenants[pool.spec.tenant]
        limit = {name: tenant.reserved[name] + extra for name, extra in tenant.borrow_limit.items()}
        return fits(pool, total(self.of(pool.spec.tenant)), limit) and self.has_room(pool, self.of())
