"""Rows of a Pool with a selector are pods, and the readers of a history know their events."""

from dataclasses import asdict
from datetime import UTC

import pytest

from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.workload import read_workload
from sublet.api.events import Eviction, TaskStarted, TaskSubmitted
from sublet.history.explain.explainer import Explainer
from sublet.history.reading.disk_sorter import DiskSorter
from sublet.history.state.view import InstallationView
from sublet.history.status import pool_rows, tenant_row
from sublet.history.usage import UsageCounter
from sublet.history.workload import WorkloadExtractor
from sublet.simulation.replay import replay
from sublet.simulation.simulate import SimulationOptions, simulate
from tests.own_pods import own_pods
from tests.scenario import policy, pool, tenant

HEADER = "id,tenant,submit,duration,cpu,count,priority,preemptible,pool"
ONE_CORE = {"requests": {"cpu": 1}}
RECLAIM = ["big,a,0,1000,3", "small,a,0,1000,0.5", "owner,b,100,300,2"]
"""The owner's notice runs out at 280 s, when `big` has run for 275 s."""


def lending(a=None, b=None, **spec):
    a, b = a or own_pods("a", worker=ONE_CORE), b or own_pods("b")
    return policy(tenant("a", a, reserved=2, **spec), tenant("b", b, reserved=2, **spec), capacity=4)


@pytest.fixture
def run(tmp_path):
    def run(rules, rows):
        filled = (row + "," * (HEADER.count(",") - row.count(",")) for row in rows)
        (path := tmp_path / "workload.csv").write_text("\n".join([HEADER, *filled]))
        log = []
        result, _ = simulate(rules, read_workload(path, rules, 0), SimulationOptions(), [log.append])
        return result, log

    return run


def figures(result):
    return {each.name: each.figures for each in result.tenants}


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_an_evicted_row_gets_a_new_pod_and_its_delay_and_lost_work_span_both(run, queue):
    result, log = run(lending(queue=queue), RECLAIM)

    a, b = figures(result).values()
    submitted = [e.event for e in log if isinstance(e.event, TaskSubmitted)]
    assert [each.requests["cpu"] for each in submitted] == [3, 0.5, 2, 3]
    assert (a.tasks, a.unfinished, a.evictions, a.p95_delay_s) == (2, 0, 1, 590)
    assert a.lost_work == pytest.approx(275 / 2000)
    assert (b.mean_delay_s, b.longest_reserved_wait_s) == (185, 185)
    assert max(cores for _, cores in result.tenants[0].cores) == 3.5


def test_the_same_load_gives_the_same_figures_as_pods_and_as_queue_tasks(run):
    rows = [*(f"a{n},a,0,1000" for n in range(4)), *(f"b{n},b,100,300" for n in range(2))]

    as_pods, _ = run(lending(b=own_pods("b", worker=ONE_CORE)), rows)
    as_tasks, _ = run(lending(pool(idle_after=0), pool(idle_after=0)), rows)

    assert as_pods.total.evictions == 2
    assert asdict(as_pods.total) == pytest.approx(asdict(as_tasks.total), rel=0.01)


def test_a_tenant_with_a_queue_too_has_pods_only_for_the_rows_that_name_the_selectors_pool(run):
    rules = policy(tenant("a", pool("queue"), own_pods("jobs")), capacity=4)

    result, log = run(rules, ["task,a,0,10", "job,a,0,10,2,,5,false,jobs"])

    task, pod = sorted((e.event for e in log if isinstance(e.event, TaskSubmitted)), key=lambda e: e.priority)
    assert (task.own_pod, pod.own_pod.preemptible, pod.priority) == (None, False, 5)
    assert result.outcomes == {"succeeded": 2}


def test_a_row_with_a_count_runs_once_all_its_pods_do(run):
    result, log = run(lending(), ["first,a,0,100,2", "gang,a,10,50,1,3"])

    assert sum(isinstance(each.event, TaskStarted) for each in log) == 4
    assert (result.total.tasks, result.total.unfinished, result.total.p95_delay_s) == (2, 0, 100)


@pytest.mark.parametrize(
    ("row", "error"),
    [("x,b,0,10", "cpu is needed"), ("x,a,0,10,1,0", "count"), ("x,a,0,10,1,,,perhaps", "preemptible")],
)
def test_a_row_that_describes_no_pod_is_refused(run, row, error):
    with pytest.raises(BadInputError, match=error):
        run(lending(), [row])


def test_status_and_explain_show_a_pod_that_waits(run):
    _, log = run(rules := lending(), RECLAIM)
    name = next(e.event.task for e in log if isinstance(e.event, TaskSubmitted) and e.event.tenant == "b")
    explainer = Explainer(view := InstallationView(rules), name, None, None, UTC, 20)
    for each in (each for each in log if each.time <= 200):
        explainer.on_event(each)

    assert [(row.workers, row.busy, row.waiting) for row in pool_rows(view)] == [(2, 2, 0), (0, 0, 1)]
    assert tenant_row(view, "a", 200).held == 3.5
    assert "It waits for room that b is taking back" in explainer.answer(200, [])

    for each in (each for each in log if each.time > 200):
        explainer.on_event(each)
    assert "it is over: succeeded" in explainer.answer(2000, [])
    assert not view.tasks.waiting


@pytest.mark.parametrize("today", [lending(), lending(own_pods("next"))], ids=["kept", "pool deleted"])
def test_usage_counts_each_pod_at_its_own_size(run, today):
    _, log = run(lending(), RECLAIM)
    counter = UsageCounter(InstallationView(today), [0, 3600])
    for each in log:
        counter.on_event(each)

    hours = counter.close(3600)[0].hours

    assert hours["busy"] * 3600 == pytest.approx(3 * 1275 + 0.5 * 1000)
    assert hours["lost"] * 3600 == pytest.approx(3 * 275)


def test_a_recorded_workload_has_the_pods_that_succeeded(run, tmp_path):
    _, log = run(rules := lending(), RECLAIM)
    extractor = WorkloadExtractor(0, 3600, sorter := DiskSorter())
    for each in log:
        extractor.on_event(each)
    extractor.close()
    (path := tmp_path / "recorded.jsonl").write_bytes(b"\n".join(sorter.rows()))
    sorter.close()

    rows = read_workload(path, rules).tasks

    assert [(row.event.requests["cpu"], row.duration) for row in rows] == [(0.5, 1000), (2, 300), (3, 1000)]
    assert extractor.left_out == {"that ended cancelled": 1}


def test_a_replay_makes_the_recorded_pods_and_evicts_the_same_one(run):
    _, log = run(rules := lending(), RECLAIM)
    again = []

    replay(rules, log, SimulationOptions(), None, again.append)

    def story(envelopes):
        return [(e.time, e.event.worker) for e in envelopes if isinstance(e.event, Eviction | TaskStarted)]

    assert story(again) == story(log)
