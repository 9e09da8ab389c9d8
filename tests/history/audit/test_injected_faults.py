"""Each fault is injected into a service, and must be caught under the right rule. Without it, all passes."""

from dataclasses import replace

import pytest

from sublet.api.events import Eviction, Notice, Reservation, TaskFinished, TaskPlaced
from sublet.controllers.actuator.pods.departures import DepartureReconciler
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.messages.departures import Stage
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.ledger.external.backend import ExternalQueue
from sublet.controllers.preemptor import Preemptor, ServedNotice
from sublet.controllers.reserver.holds import HoldTracker
from sublet.history.audit import Rule
from tests.history.audit.injection import changed, emits, first_breach
from tests.scenario import node, policy, pool, tenant

BAD_IMAGE = Failure("ImagePullBackOff", "Back-off pulling image")
FAULTS = []


def caught_as(rule, event=None):
    def register(fault):
        FAULTS.append(pytest.param(fault, rule, event, id=fault.__name__))
        return fault

    return register


@caught_as(Rule.GRACE, "eviction")
def the_preemptor_evicts_a_second_early(injection):
    injection.wrap(
        Preemptor, "step", lambda step, self, i, now: step(self, i, now._replace(watermark=now.watermark + 1))
    )
    injection.wrap(Preemptor, "next_deadline", lambda due, self: due(self) and due(self) - 1)
    injection.reclaim()


@caught_as(Rule.GRACE, "notice")
def the_preemptor_halves_the_grace(injection):
    injection.replace(ServedNotice, "deadline", property(lambda self: self.at + self.claim.grace_s / 2))
    injection.reclaim()


@caught_as(Rule.ONCE, "eviction")
def the_preemptor_evicts_twice(injection):
    injection.wrap(Preemptor, "_evict", lambda evict, *given: 2 * evict(*given))
    injection.reclaim()


@caught_as(Rule.NOTICE, "eviction")
def the_preemptor_keeps_its_notices_to_itself(injection):
    injection.wrap(Preemptor, "step", lambda step, *given: [o for o in step(*given) if not emits(o, Notice)])
    injection.reclaim()


@caught_as(Rule.WAIT)
def the_preemptor_loses_its_timer(injection):
    injection.replace(Preemptor, "next_deadline", lambda self: None)
    injection.replace(Preemptor, "_evict", lambda self, now: [])
    injection.reclaim()


@caught_as(Rule.POD, "eviction")
def the_preemptor_evicts_for_no_pod(injection):
    injection.wrap(
        Preemptor,
        "step",
        lambda step, *given: [changed(o, Eviction, claimant_pod=None) for o in step(*given)],
    )
    injection.reclaim()


@caught_as(Rule.POD, "eviction")
def the_preemptor_evicts_for_a_pod_that_is_long_gone(injection):
    grid = injection.lend().submit("b", seconds=10).run(until=200)
    gone = grid.worker_of("b:1")
    injection.garble("preemptor", lambda output: [changed(output, Eviction, claimant_pod=gone)])
    grid.submit("a", 4).run(until=300).submit("b").run(until=1000)


@caught_as(Rule.POD, "eviction")
def the_scaler_ignores_that_pods_fail(injection):
    def without_failures(output):
        if not isinstance(output, ClusterReport):
            return [output]
        worker_pods = {
            k: m and replace(m, pod=replace(m.pod, failure=None)) for k, m in output.worker_pods.items()
        }
        return [replace(output, worker_pods=worker_pods)]

    grid = injection.scenario(tenant("a", reserved=0), tenant("b", reserved=4), capacity=4)
    injection.garble("observer", without_failures)
    grid.submit("b").run(until=50)
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.deployment == "b" else None
    grid.submit("b", 2).submit("a").run(until=100).submit("b").run(until=500)


@caught_as(Rule.OVERDUE)
def the_scaler_does_not_say_that_a_tenant_is_overdue(injection):
    grid = injection.lend()
    injection.garble("scaler", lambda o: [] if emits(o, Reservation) and o.event.overdue_pool else [o])
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.deployment == "b" else None
    grid.submit("a", 4).run(until=100).submit("b", 2).run(until=1000).submit("a")


@caught_as(Rule.WAIT)
def a_paused_borrower_keeps_its_room(injection):
    injection.replace(Cache, "is_frozen", lambda self, pool: pool.spec.paused)
    grid = injection.lend().submit("a", 4).run(until=100)
    paused = tenant("a", pool(paused=True), reserved=2), tenant("b", reserved=2)
    injection.changes.append((100, policy(*paused, capacity=4)))
    grid.change_policy(*paused).run(until=110).submit("b", 2).run(until=1000).submit("a")


@caught_as(Rule.WAIT, "notice")
def no_eviction_overrides_a_budget(injection):
    grid = injection.lend().submit("a", 4).run(until=100)
    for pod in grid.cluster.pods:
        grid.cluster.protect(pod)
    injection.wrap(
        grid.cluster,
        "_evict",
        lambda evict, call, *rest: replace(evict(replace(call, overrides_budget=False), *rest), call=call),
    )
    grid.submit("b").run(until=2000)


@caught_as(Rule.RESERVATION, "reservation")
def a_raised_reservation_takes_from_one_that_stands(injection):
    def in_proportion(output):
        if not (emits(output, Reservation) and output.event.reserved == {"cpu": 6}):
            return [output]
        of_a = changed(output, Reservation, tenant="a", reserved={"cpu": 2}, in_force={"cpu": 1})
        return [of_a, changed(output, Reservation, in_force={"cpu": 3})]

    grid = injection.scenario(tenant("a", reserved=2), tenant("b", reserved=2), nodes=[node("n", 4)]).run(
        until=100
    )
    injection.garble("scaler", in_proportion)
    raised = tenant("a", reserved=2), tenant("b", reserved=6)
    injection.changes.append((100, policy(*raised)))
    grid.change_policy(*raised).run(until=200)


@caught_as(Rule.BORROWED, "notice")
def the_scaler_shrinks_a_reservation_for_no_cause(injection):
    def excusing(output):
        is_of_a = emits(output, Reservation) and output.event.tenant == "a"
        return [changed(output, Reservation, reserved={"cpu": 2}) if is_of_a else output]

    grid = injection.lend()
    injection.misread(tenant("a", reserved=1), tenant("b", reserved=3), capacity=4)
    injection.garble("scaler", excusing)
    grid.submit("a", 2).submit("b", 2).run(until=100).submit("b").run(until=500)


@caught_as(Rule.CAPACITY)
def the_scaler_ignores_that_pods_grow(injection):
    def shrunk(output):
        if not isinstance(output, ClusterReport):
            return [output]
        worker_pods = {
            k: m and replace(m, pod=replace(m.pod, requests=one)) for k, m in output.worker_pods.items()
        }
        return [replace(output, worker_pods=worker_pods, shapes={})]

    grid = injection.scenario(tenant("a", reserved=4), capacity=4, nodes=[node("big", 8)])
    one = grid.cluster.deployments["default/a"].requests
    grid.cluster.admission = lambda pod: replace(pod, requests=one | {"cpu": 2000})
    injection.garble("observer", shrunk)
    grid.submit("a", 4).run(until=100)


@caught_as(Rule.BUSY, "worker-changed")
def the_actuator_takes_a_notice_for_an_eviction(injection):
    def hasty(original, self, key, worker_pod, departure, now):
        stage = Stage.EVICTED if departure.stage.is_noticed else departure.stage
        return original(self, key, worker_pod, replace(departure, stage=stage), now)

    injection.wrap(DepartureReconciler, "_call_for", hasty)
    injection.reclaim()


@caught_as(Rule.BUSY, "replica-change")
def the_ledger_calls_every_worker_idle(injection):
    grid = injection.lend()
    injection.garble("ledger", lambda o: [replace(o, activity={}) if isinstance(o, DemandReport) else o])
    grid.submit("a", seconds=[1000, 10]).run(until=20).submit("b", 4).run(until=500)


@caught_as(Rule.FORGOTTEN)
def the_ledger_forgets_an_evicted_task(injection):
    def forgetful(progressed, self, event, *rest):
        ended = event.model_copy(update={"outcome": "succeeded"})
        progressed(self, ended if isinstance(event, TaskFinished) else event, *rest)

    injection.wrap(ExternalQueue, "_progress", forgetful)
    grid = injection.scenario(tenant("a", reserved=0), tenant("b", reserved=1), capacity=1)
    grid.submit("a", seconds=1000).run(until=100).submit("b", seconds=50).run(until=2000)
    grid.submit("b", seconds=50).run(until=3000)


@caught_as(Rule.FORGOTTEN)
def the_ledger_drops_a_submission(injection):
    injection.wrap(
        ExternalQueue, "_submit", lambda take, self, e, *rest: e.task == "a:2" or take(self, e, *rest)
    )
    injection.lend().submit("a", seconds=10).run(until=200).submit("a").run(until=1000).submit("b")


@caught_as(Rule.CLAIMANT, "eviction")
def the_ledger_overlooks_a_cancellation(injection):
    injection.wrap(
        ExternalQueue, "_progress", lambda take, self, e, *rest: e.tenant == "b" or take(self, e, *rest)
    )
    grid = injection.lend().submit("a", 4).run(until=100).submit("b").run(until=110)
    grid.applications.cancel("b", 1)
    grid.run(until=500)


@caught_as(Rule.CAPACITY, "replica-change")
def the_observer_overstates_the_capacity(injection):
    grid = injection.scenario(tenant("a", reserved=2), capacity=4, nodes=[node("big", 8)])
    injection.misread(tenant("a", reserved=2), capacity=5)
    grid.submit("a", 8).run(until=100)


@caught_as(Rule.LIMIT, "replica-change")
def the_observer_drops_max_replicas(injection):
    grid = injection.scenario(tenant("a", pool(max_replicas=3), reserved=4), capacity=4)
    injection.misread(tenant("a", reserved=4), capacity=4)
    grid.submit("a", 4).run(until=100)


@caught_as(Rule.LIMIT, "replica-change")
def the_observer_drops_a_borrow_limit(injection):
    grid = injection.lend(borrow_limit=1)
    injection.misread(tenant("a", reserved=2), tenant("b", reserved=2), capacity=4)
    grid.submit("a", 4).run(until=100)


@caught_as(Rule.LIMIT, "replica-change")
def the_observer_drops_a_lend_limit(injection):
    grid = injection.lend(lend_limit=1)
    injection.misread(tenant("a", reserved=2), tenant("b", reserved=2), capacity=4)
    grid.submit("b", 4).run(until=100)


@caught_as(Rule.BORROWED, "notice")
def the_observer_understates_a_reservation(injection):
    grid = injection.lend()
    injection.misread(tenant("a", reserved=1), tenant("b", reserved=3), capacity=4)
    grid.submit("a", 2).submit("b", 2).run(until=100).submit("b").run(until=500)


@caught_as(Rule.CLAIMANT, "eviction")
def the_observer_overstates_a_reservation(injection):
    grid = injection.scenario(tenant("a", reserved=1), tenant("b", reserved=1), capacity=4)
    injection.misread(tenant("a", reserved=1), tenant("b", reserved=3), capacity=4)
    grid.submit("b").submit("a", 3).run(until=100).submit("b").run(until=500)


@caught_as(Rule.HOLD, "hold")
def the_reserver_grants_a_node_that_is_in_use(injection):
    injection.wrap(
        HoldTracker,
        "_grant",
        lambda grant, self, t, allocation, now: grant(self, t, replace(allocation, cleared=True), now),
    )
    injection.replace(HoldTracker, "_has_workers", lambda self, allocation: False)
    grid = injection.scenario(tenant("a", reserved=4), capacity=4)
    grid.submit("a", seconds=300).run(until=100).place("a", seconds=50, exclusive=True).run(until=150)


@caught_as(Rule.HOLD)
def the_reserver_never_releases(injection):
    injection.replace(HoldTracker, "_has_gone", lambda self, task: False)
    grid = injection.scenario(tenant("a", reserved=4), capacity=4)
    grid.place("a", seconds=50, exclusive=True).run(until=500).submit("a")


@caught_as(Rule.GANG, "task-placed")
def the_ledger_starts_part_of_a_gang(injection):
    def short(output):
        if not emits(output, TaskPlaced):
            return [output]
        return [output._replace(event=output.event.model_copy(update={"workers": output.event.workers[:2]}))]

    grid = injection.scenario(tenant("a", reserved=4), capacity=4)
    injection.garble("ledger", short)
    grid.place("a", seconds=50, count=3).run(until=500)


@pytest.mark.parametrize(("fault", "rule", "event"), FAULTS)
def test_an_injected_fault_is_caught(fault, rule, event, monkeypatch):
    assert first_breach(fault) is None

    breach = first_breach(fault, monkeypatch)

    assert breach.rule == rule, breach
    assert event in (None, breach.envelope.event.name), breach
