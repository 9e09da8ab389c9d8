"""Tasks with a placement in `sublet simulate`, for both kinds of queue."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from sublet.api.units import parse_time
from tests.cli.conftest import POLICY

CLUSTER = """\
nodeGroups:
  - {name: near, min: 1, max: 1, allocatable: {cpu: 2}, values: {latency: 2}}
  - {name: far, min: 3, max: 3, allocatable: {cpu: 2}, values: {latency: 40}}
"""
ON_NEAR = 'node.labels["kubernetes.io/hostname"] == "near-1"'


def task(name, submit=0, duration=100, tenant="b", token=None, **placement):
    row = {"id": name, "tenant": tenant, "submit": submit, "duration": duration, "token": token}
    return row | {"placement": placement or None}


@pytest.fixture(params=["external", "sublet"])
def simulate(request, sublet, events):
    Path("policy.yaml").write_text(POLICY.replace("{reserved:", f"{{queue: {request.param}, reserved:"))

    def run(*tasks, cluster=CLUSTER):
        Path("cluster.yaml").write_text(cluster)
        Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
        result = sublet("simulate policy.yaml tasks.jsonl --cluster cluster.yaml --json --events log.jsonl")
        log, figures = Path("log.jsonl").read_text(), json.loads(result.stdout)["lending"]
        node_of = {e["data"]["worker"]: e["data"].get("node") for e in events(log, "worker-changed")}

        def seen(name, **fields):
            """Each with its seconds after the start, and its worker's node."""
            return [
                SimpleNamespace(
                    **{"node": node_of.get(each["data"].get("worker"))} | each["data"],
                    at=parse_time(each["time"]) - parse_time(figures["start"]),
                )
                for each in events(log, name)
                if fields.items() <= each["data"].items()
            ]

        return SimpleNamespace(seen=seen, stderr=result.stderr, **figures)

    return run


def test_a_hold_waits_for_what_runs_on_its_node_and_then_runs_alone(simulate):
    small = [task(f"s{n}", n * 10, 80) for n in range(40)]
    run = simulate(*small, task("alone", 100, exclusive=True, select=ON_NEAR))

    draining, granted, released = run.seen("hold")
    [start] = run.seen("task-started", task="alone")
    assert (draining.state, granted.state, released.state) == ("draining", "granted", "released")
    assert (start.node, released.at) == ("near-1", start.at + 100)
    others = [each.at for each in run.seen("task-started") if each.node == "near-1" and each.task != "alone"]
    assert max(at for at in others if at < released.at) + 80 <= granted.at <= draining.at + 85
    assert (run.outcomes, run.total["evictions"]) == ({"succeeded": 41}, 0)


def test_a_bare_hold_keeps_its_nodes_for_its_duration(simulate):
    run = simulate(task("bare", exclusive=True, bare=True, count=2))
    _, granted, released = run.seen("hold")
    assert (len(granted.nodes), released.at - granted.at, run.seen("worker-changed")) == (2, 100, [])
    assert (run.outcomes, run.total["meanDelayS"]) == ({"succeeded": 1}, granted.at)


def test_four_workers_start_together_on_four_hosts_and_count_as_one_task(simulate):
    run = simulate(task("wide", count=4, topology="DifferentHosts"))
    starts = run.seen("task-started")
    assert (len({each.node for each in starts}), [each.at for each in starts]) == (4, [5] * 4)
    assert [each.at for each in run.seen("task-finished", outcome="succeeded")] == [105] * 4
    assert run.outcomes == {"succeeded": 1}
    assert (run.total["tasks"], run.total["meanDelayS"], run.total["longestReservedWaitS"]) == (1, 5, 5)
    assert run.total["utilisation"] == pytest.approx(400 / (8 * 105), abs=1e-5)


def test_an_eviction_costs_all_of_a_tasks_workers_their_work(simulate):
    run = simulate(task("wide", 0, 1000, "a", count=4), *(task(f"b{n}", 20, 400) for n in range(6)))
    evicted = run.seen("task-finished", task="wide", outcome="evicted")
    assert len(evicted) == 4
    assert len(run.seen("task-finished", task="wide", outcome="succeeded")) == 4
    assert run.outcomes == {"succeeded": 7}
    assert run.tenants["a"]["lostWork"] == pytest.approx((evicted[0].at - 5) / 1000)


def test_a_select_goes_by_values_that_stay_fresh_while_it_waits(simulate):
    near = {"select": "node.values.latency < 5", "count": 2}
    run = simulate(task("first", 0, 1000, **near), task("second", 1, **near))
    assert [each.node for each in run.seen("task-started")] == ["near-1"] * 4
    assert 1005 <= run.seen("task-started", task="second")[0].at <= 1015


def test_a_select_that_never_matches_expires_and_says_why(simulate):
    run = simulate(task("never", select="node.values.latency < 1"))
    assert run.outcomes == {"expired": 1}
    assert "Task b/never ended expired" in run.stderr
    assert "select" in run.stderr
    assert len(run.seen("node-metric")) == 4


def test_a_node_with_a_token_runs_only_tasks_with_it(simulate):
    cluster = CLUSTER.replace("values: {latency: 2}", "taints: [{key: sublet.dev/token, value: db}]")
    run = simulate(task("query", 10, token="db"), *(task(f"s{n}") for n in range(8)), cluster=cluster)
    assert [each.task for each in run.seen("task-started") if each.node == "near-1"] == ["query"]
    assert run.outcomes == {"succeeded": 9}


def test_a_replay_grants_and_releases_the_same_holds(simulate, sublet, events):
    simulate(*(task(name, exclusive=True, bare=True, select="node.values.latency < 5") for name in "xy"))
    recorded, replayed = (
        [(each["time"], each["data"]) for each in events(log, "hold")]
        for log in (
            Path("log.jsonl").read_text(),
            sublet("replay policy.yaml log.jsonl --cluster cluster.yaml").stdout,
        )
    )
    assert (len(replayed), replayed) == (6, recorded)


def test_a_tenant_whose_hold_takes_its_whole_reservation_is_owed_no_more(simulate):
    busy = [task(f"b{n}", 10, 500) for n in range(6)]
    run = simulate(task("bare", 0, 300, "a", exclusive=True, bare=True), *busy, task("late", 20, 10, "a"))
    assert run.seen("task-started", task="late")[0].at > 300
    assert run.tenants["a"]["longestReservedWaitS"] == 5


def test_a_placement_that_asks_for_nothing_is_no_placement(simulate):
    assert [each.outcome for each in simulate(task("t", count=1)).seen("task-finished")] == ["succeeded"]
