"""Status, explain and usage go by what the cluster says, and not by what the policy assumes."""

import csv
import json
import re
from contextlib import closing
from datetime import UTC

import pytest

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.messages.observer import ClusterReport, OwnPod, WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport, PoolSummary, ReservationStatus
from sublet.history.explain.explainer import Explainer
from sublet.history.reading.archive import Archive
from sublet.history.state.view import InstallationView
from sublet.history.status import status_of
from tests.command import sublet
from tests.history.events import POLICY, START, at, run, worker
from tests.own_pods import own_pods
from tests.scenario import policy as policy_of
from tests.scenario import tenant

UNSIZED = POLICY.replace("worker: {requests: {cpu: 2}}, ", "")
QUOTA = 'pods "p-3" is forbidden: exceeded quota: two-pods'


def status(flags):
    return json.loads(sublet("status", "--json", *flags).stdout)


def usage(flags):
    rows = csv.DictReader(sublet("usage", "--csv", *flags).stdout.splitlines())
    return {row["tenant"]: {name: float(row[name]) for name in list(row)[3:]} for row in rows}


def reservation(minute, reserved, in_force, **data):
    return at(minute, "reservation", reserved={"cpu": reserved}, in_force={"cpu": in_force}, **data)


def plan_report(workers, busy, message):
    summary = PoolSummary(workers, busy, 6, 6, 0, {}, {}, False, "Reason", message)
    return PlanReport(full=True, pool_summaries={"a/p": summary})


@pytest.mark.parametrize(("policy", "cpu", "cores"), [(UNSIZED, 3, 3), (POLICY, 3, 3), (POLICY, 1, 2)])
def test_a_worker_counts_what_its_pod_requests_and_at_least_what_the_policy_says(files, policy, cpu, cores):
    flags = files([worker(0, "w1", requests={"cpu": cpu}), *run("t", "w1", 0, 0, 60)], policy)

    assert status(flags)["tenants"][0]["held"] == cores
    assert [usage(flags)["a"][name] for name in ("used", "busy", "borrowed")] == [cores, cores, cores - 2]


def test_a_resized_worker_is_billed_at_each_size_for_its_time(files):
    events = [
        worker(0, "w1", requests={"cpu": 2}),
        worker(30, "w1", requests={"cpu": 4}),
        worker(60, "w1", "gone", requests={"cpu": 4}),
    ]

    assert usage(files(events))["a"]["used"] == 3
    assert status(files(events))["tenants"][0]["held"] == 0


def test_a_worker_that_is_older_than_the_events_has_its_real_size(files):
    events = [worker(0, "v1", tenant="b"), worker(60, "old", "gone", requests={"cpu": 5})]

    assert usage(files(events))["a"]["used"] == 5


def test_status_shows_the_reservation_in_force_and_why_it_differs(files):
    why = "Pods that are not Sublet's take 4 cpu."
    short = reservation(30, 2, 1, reason="NodesShort", message=why)
    events = [worker(0, "w1"), short, at(60, "task-submitted", task="t")]

    a, b = status(files(events))["tenants"]

    assert (a["reserved"], a["inForce"], a["borrowed"], a["reason"]) == (2, 1, 1, "NodesShort")
    assert (b["reserved"], b["inForce"], b["reason"]) == (6, 6, None)
    assert why in sublet("status", *files(events)).stdout
    assert f"1 of the 2 cores that a reserves. {why}" in sublet("explain", "t", *files(events)).stdout
    assert [usage(files(events))["a"][name] for name in ("reserved", "borrowed")] == [1.5, 0.5]
    assert why not in sublet("status", *files([*events, reservation(61, 2, 2, reason="Covered")])).stdout


def test_an_overdue_pool_is_named_with_its_cause(files):
    overdue = reservation(5, 2, 2, overdue_pool="p", reason="FailedCreate", message=QUOTA)
    flags = files([at(0, "task-submitted", task="t"), overdue])

    assert status(flags)["tenants"][0]["overduePool"] == "p"
    assert QUOTA in sublet("status", *flags).stdout
    assert f"longer than promised for its reserved room. {QUOTA}" in sublet("explain", "t", *flags).stdout


@pytest.mark.parametrize("name", ["t", "p", "w1"])
def test_explain_quotes_why_a_pod_cannot_run_until_it_does(files, name):
    why = 'Back-off pulling image "rendr:1"'
    events = [
        at(0, "task-submitted", task="t"),
        worker(1, "w1", "starting", failure="ImagePullBackOff", message=why),
    ]

    def present(events):
        return sublet("explain", name, "--tenant=a", *files(events)).stdout.partition("\nAt ")[2]

    assert f"cannot run (ImagePullBackOff). {why}" in present(events)
    assert status(files(events))["pools"][0]["failing"] == 1
    assert why not in present([*events, worker(2, "w1")])


def test_status_counts_gated_pods_without_the_events_of_their_tasks():
    def seen(name, *, gated):
        return WorkerPod("a/p", Pod("a", name, name, {}, gated=gated), own=OwnPod(None, 0))

    def waiting():
        found = status_of(view, START)
        return found.tenants[0].waiting, found.pools[0].waiting

    view = InstallationView(policy_of(tenant("a", own_pods("p"))))
    view.reporting = ["ledger", "observer"]
    view.on_report(ClusterReport(full=True, worker_pods={f"a/{n}": seen(n, gated=True) for n in "xyz"}))
    assert waiting() == (3, 3)

    view.on_report(ClusterReport(worker_pods={"a/x": seen("x", gated=False), "a/y": None}))
    assert waiting() == (1, 1)


def test_the_audit_needs_no_size_from_a_pool_with_a_selector(files):
    def summary(policy):
        files([at(0, "task-submitted", task="t")], policy)
        return sublet("audit", "policy.yaml", "events.jsonl").stdout

    assert "states no size for p" in summary(UNSIZED)
    assert "states no size" not in summary(re.sub(r"targetRef: {.*?}", "selector: {}", UNSIZED))


def test_explain_counts_only_the_workers_that_exist():
    view = InstallationView()
    view.on_report(plan_report(workers=6, busy=0, message=QUOTA))
    explainer = Explainer(view, "p", "pool", "a", UTC, 10)
    grown = at(0, "replica-change", previous=0, replicas=6, remove=[])
    for envelope in (at(0, "task-submitted", task="t", pool="p"), grown, worker(1, "w1"), worker(1, "w2")):
        explainer.on_event(envelope)
    view.reporting = ["scaler"]

    answer = explainer.answer(START + 120, ())

    assert f"The pool has 2 workers, wants 6, and its share is 6. {QUOTA}" in answer
    assert "6 workers" not in answer


@pytest.mark.parametrize(
    ("demand", "busy"),
    [
        ([], 0),
        ([at(1, "task-submitted", task="t")], 2),
        ([at(1, "queue-depth", waiting=0, running=1)], 2),
        ([*run("done", "w1", 1, 1, 2), at(3, "task-submitted", task="t")], 0),
    ],
)
def test_without_task_started_ready_workers_are_busy_while_a_task_is_open(files, demand, busy):
    events = [worker(0, "w1"), worker(0, "w2"), worker(0, "w3", "starting"), *demand]

    assert status(files(events))["pools"][0]["busy"] == busy


def test_busy_is_the_number_that_the_scaler_gives_the_pools_status():
    view = InstallationView()
    view.on_report(plan_report(workers=2, busy=2, message="It is so."))
    view.on_event(worker(0, "w1"))
    view.on_event(worker(0, "w2"))
    view.reporting = ["scaler", "ledger"]

    assert status_of(view, START).pools[0].busy == 2


def test_a_reservation_that_is_older_than_the_events_comes_from_the_scalers_report():
    view, short = (
        InstallationView(),
        ReservationStatus({"cpu": 2000}, {"cpu": 1000}, "NodesShort", "It is so."),
    )
    view.on_report(PlanReport(full=True, reservations={"a": short, "b": short}))
    with closing(Archive()) as archive:
        archive.add(reservation(5, 2, 2, tenant="b"))
        reservations = [
            (each.event.tenant, each.event.in_force) for each in archive.with_initial_state(view.cache, START)
        ]

    assert reservations == [("a", {"cpu": 1}), ("b", {"cpu": 2})]


def test_a_deleted_tenant_shows_no_reservation(files):
    last_event = reservation(30, 2, 1, tenant="deleted", reason="NodesShort", message="Nodes are short.")
    rows = {
        row["name"]: row for row in status(files([worker(0, "w1", tenant="deleted"), last_event]))["tenants"]
    }

    assert [rows["deleted"][name] for name in ("reserved", "inForce", "reason")] == [None] * 3
