from dataclasses import replace

import pytest

from sublet.api.envelope import Cause
from sublet.controllers.actuator.pods.moves import GOOD_FOR_S
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cluster import CallResult, Evict, PostEvent
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.balancer import BalancerReport, Move, NodeLoad
from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Stage
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import MemoryStore
from tests.scenario import tenant
from tests.status_scenario import StatusScenario, StoredPolicyScenario

MOVE = Move("shop", "web", "uid", "hot", "cool", "ProdOverloaded", 100, Cause("reading"), grace_s=45)
EVICT = Evict("shop", "web", "uid", 45)


@pytest.fixture
def step():
    actuator = Actuator(MemoryStore(), Shard())
    return lambda time, *inputs, watermark=None: actuator.step(inputs, Now(time, watermark or time))


def asked(move=MOVE):
    return BalancerReport(True, {"shop/web": move})


def test_a_move_is_one_eviction_and_one_event(step):
    assert step(100, asked()) == [EVICT]
    why = "Node hot is over its high mark for prod pods, and cool has room for this pod."
    assert step(101, CallResult(EVICT, "done")) == [
        PostEvent("Pod", "shop", "web", "uid", "ProdOverloaded", why, warning=True)
    ]
    assert step(150, asked()) == []


def test_a_budget_has_the_last_word(step):
    step(100, asked())
    [warning] = step(101, CallResult(EVICT, "refused", "Its budget says no."))
    assert warning.message == "Pod shop/web stays on hot. Its budget says no."
    assert step(150, asked()) == []


def test_a_failure_is_tried_again_while_the_move_is_good(step):
    step(100, asked())
    assert EVICT not in step(101, CallResult(EVICT, "failed"))
    assert step(110) == [EVICT]
    step(111, CallResult(EVICT, "failed"))
    assert step(101 + GOOD_FOR_S) == []


def test_nothing_is_evicted_on_stale_input_or_once_the_move_is_withdrawn(step):
    assert step(100, asked(), watermark=50) == []
    assert step(101, asked(None)) == []


def test_a_worker_is_left_to_the_scaler_and_a_pod_with_no_uid_alone(step):
    assert step(100, asked(replace(MOVE, worker="a/web"))) == []
    assert [each.reason for each in step(101, asked(replace(MOVE, uid=None)))] == ["UnknownPod"]


def test_the_events_of_a_moved_worker_name_no_claimant():
    grid = StatusScenario(tenant("a", reserved=1), capacity=1).submit("a", 1).run(until=20)
    [worker] = grid.cluster.pods.values()
    claim = CapacityClaim("a/a", 20, 180, MOVE.cause, "NodeOverloaded")
    plan = PlanReport(departures={f"a/{worker.name}": Departure(Stage.DISPLACED, 20, 230, claim)})
    grid.engine.inboxes["actuator"].append(plan)
    grid.run(until=21)

    assert [each.message for each in grid.posted] == [
        "This node is over its high mark: finish by 1970-01-01 00:03:20 UTC or be evicted.",
        "Workers given notice for a move off a hot node: 1.",
    ]


def test_a_grid_names_its_first_hot_nodes_and_says_why_they_stay_so():
    grid = StoredPolicyScenario(tenant("a"), capacity=10)
    grid.store("Grid", "main", {"balance": {"highThresholds": {"cpu": 75}}}, generation=2).run(until=5)
    assert grid.condition("Grid", "main", "Balanced")["status"] == "True"

    heat = {f"n{n:02}": NodeLoad("main", "NoRoom", "No node has room.", over=n > 0) for n in range(13)}
    grid.engine.inboxes["actuator"].append(BalancerReport(node_loads=heat))
    grid.run(until=10)

    condition = grid.condition("Grid", "main", "Balanced")
    assert (condition["status"], condition["reason"]) == ("False", "NoRoom")
    assert condition["message"] == "Node n01 is hot, with 11 more. No node has room."
    assert [each["name"] for each in grid.status("Grid", "main")["hotNodes"]] == list(heat)[1:11]
