"""Under a steady demand every borrower has a turn, and neither turns nor moves keep evicting."""

from dataclasses import replace

from sublet.api.events import WorkerChanged
from sublet.controllers.scaler.quota.history import HALF_LIFE_S
from tests.scenario import Scenario, department, flavors, gpus, node, pool, tenant


def test_a_loan_that_waits_for_an_endless_task_keeps_no_room_from_a_starving_pool():
    grid = Scenario(
        tenant("service", pool(size={"cpu": 1, "memory": 6}), reserved=0),
        tenant("batch", pool(max_replicas=1), reserved=0),
        tenant("large", pool(size={"cpu": 2, "memory": 6}), reserved=0, weight=100),
        tenant("late", pool(size=2), reserved=0),
        capacity={"cpu": 3, "memory": 8},
    )
    grid.submit("service").submit("batch", 60, seconds=700).run(until=10).submit("large").run(until=20)
    grid.submit("late", seconds=100).run(until=2 * HALF_LIFE_S)
    assert grid.starts("late")
    assert not grid.served


def test_a_marked_worker_with_an_endless_task_does_not_make_its_teams_other_worker_reserved():
    grid = Scenario(
        tenant("team", pool("train", size={"cpu": 1} | gpus(1)), pool("service", size=3), reserved=4),
        tenant("web", pool(size=3), reserved=0, weight=100),
        tenant("late", pool(size={"cpu": 1} | gpus(1)), reserved=0),
        nodes=[node("plain", 6), node("gpu", {"cpu": 1} | gpus(1))],
    )
    grid.submit("train", 60, seconds=700).submit("service", 2).run(until=10).submit("web").run(until=20)
    grid.submit("late", seconds=100).run(until=2 * HALF_LIFE_S)
    assert grid.starts("late")
    assert not grid.served


def test_a_department_that_borrows_for_good_gives_a_starving_pool_a_turn():
    pools = pool("big", size=2, max_replicas=1, flavors=["fast"]), pool("small", flavors=["slow"])
    grid = Scenario(
        department("research", reserved=3),
        tenant("team", *pools, parent="research", reserved=3),
        tenant("late", pool(size=3, flavors=["fast", "slow"]), reserved=0),
        tenant("other", reserved=0),
        nodes=[node("f", 3, flavor="fast"), *(node(f"s{n}", 2, flavor="slow") for n in range(3))],
        flavors=flavors("fast", "slow"),
    )
    grid.submit("big", 60, seconds=700).submit("small", 4).run(until=10)
    grid.submit("late", seconds=100).run(until=2 * HALF_LIFE_S)
    assert grid.starts("late")
    assert not grid.served


def test_a_teams_small_pool_does_not_use_up_every_turn_of_its_big_one():
    grid = Scenario(
        tenant("team", pool("small", max_replicas=1), pool("big", size=2), reserved=0, weight=0.5),
        tenant("web", pool(max_replicas=2), reserved=1),
        capacity=3,
    )
    grid.submit("small", 60, seconds=700).submit("web", 60, seconds=700).run(until=10)
    grid.submit("big", seconds=100).run(until=2 * HALF_LIFE_S)
    assert grid.starts("big")
    assert not grid.served


def test_no_worker_is_moved_for_a_claim_that_would_only_displace_another_teams_reserved_worker():
    pools = pool("train", max_replicas=1, flavors=["fast"]), pool("batch", size=3, max_replicas=1)
    grid = Scenario(
        tenant("first", *pools, reserved=1),
        tenant("plain", pool(size=2), reserved=2),
        tenant("second", pool(size=3, flavors=["fast"]), reserved=3),
        nodes=[node("f", 3, flavor="fast"), node("s", 3, flavor="slow")],
        flavors=flavors("fast", "slow"),
    )
    grid.submit("train", 60, seconds=700).submit("batch", 60, seconds=700).run(until=10)
    grid.submit("plain", 60, seconds=300).run(until=20)
    assert grid.nodes_of("plain") == {"f": 1}
    grid.submit("second", 60, seconds=700).run(until=HALF_LIFE_S)
    assert grid.workers["train"] == 1
    assert not grid.served


def test_a_reserved_worker_does_not_move_for_a_borrower_before_its_place_is_free():
    grid = Scenario(
        tenant("owner", pool(size=2, min_replicas=1), reserved=2),
        tenant("old", pool(size=4, flavors=["slow"]), reserved=0, weight=0.01),
        tenant("web", pool(size=2), reserved=0),
        tenant("small", pool(size=2, flavors=["slow"]), reserved=0),
        tenant("large", pool(size=3, flavors=["fast"]), reserved=0),
        nodes=[node("wide", 3, flavor="fast")],
        flavors=flavors("fast", "slow"),
    )
    grid.cluster.admission = lambda pod: replace(pod, grace_s=HALF_LIFE_S) if pod.deployment == "old" else pod
    grid.run(until=10)
    for each in node("shared", 4, flavor="slow"), node("narrow", 2):
        grid.cluster.put_node(each)
    grid.submit("old", 9, seconds=120).submit("web").run(until=20)
    assert grid.nodes_of("owner") == {"wide": 1}
    grid.submit("small").submit("large").run(until=1000)
    assert grid.starts("large")
    assert not grid.served


def test_siblings_that_pass_a_departments_gpu_round_leave_a_turn_to_a_plain_pool():
    gpu_worker = {"cpu": 2} | gpus(1)
    grid = Scenario(
        department("research", reserved={"cpu": 3} | gpus(1)),
        tenant("speech", pool(size=gpu_worker), parent="research", reserved=0),
        tenant("vision", pool(size=gpu_worker), parent="research", reserved=0),
        tenant("text", pool(size=3), parent="research", reserved=0),
        capacity={"cpu": 3} | gpus(1),
    )
    grid.submit("speech", 60, seconds=700).submit("vision", 60, seconds=700).run(until=10)
    grid.submit("text", seconds=100).run(until=3 * HALF_LIFE_S)
    assert grid.starts("text")
    assert not grid.served


def test_gpus_of_any_flavor_stay_reserved_while_another_teams_flavor_is_short():
    one, two = {"cpu": 1} | gpus(1), {"cpu": 1} | gpus(2)
    grid = Scenario(
        tenant("large", pool(size=two), reserved=4),
        tenant("owner", pool(size=one), reserved={"cpu": 4} | gpus(2)),
        tenant("picky", pool(size=one), reserved={"cpu": 4} | gpus(t4=1)),
        tenant("small", pool(size=one, flavors=["t4"]), reserved=4),
        nodes=[node("a", {"cpu": 8} | gpus(2), flavor="a100"), node("t", {"cpu": 8} | gpus(1), flavor="t4")],
        flavors=flavors("a100", "t4"),
    )
    grid.submit("picky").submit("large").submit("small").run(until=10).submit("owner", 2).run(until=600)
    assert grid.nodes_of("owner") == {"a": 2}
    assert grid.nodes_of("picky") == {"t": 1}


def test_no_worker_moves_for_a_claim_to_the_room_where_a_borrowers_turn_is_about_to_begin():
    main, left, right = {"kind": "main"}, {"side": "left"}, {"side": "right"}
    whole = {"cpu": 2, "memory": 8}
    grid = Scenario(
        department("lab", reserved=4),
        tenant("web", pool(max_replicas=1, node_selector=main), parent="lab", reserved=1),
        tenant("api", pool(max_replicas=1, node_selector=main), parent="lab", reserved=0),
        tenant("batch", pool(size=3, max_replicas=1, node_selector=right), parent="lab", reserved=0),
        tenant("late", pool(size=3, node_selector=right), parent="lab", reserved=0),
        tenant("train", pool(size=whole, node_selector=left), parent="lab", reserved=0, weight=100),
        tenant("idle", pool(), reserved=0),
        nodes=[node("l", whole, labels=main | left), node("r", 3, labels=main | right), node("spare", 5)],
    )
    grid.submit("batch", 60, seconds=700).run(until=1)
    grid.submit("web", 60, seconds=900).submit("api", 60, seconds=800).run(until=10)
    grid.submit("late").run(until=20).submit("train").run(until=2500)
    assert grid.starts("late")
    assert not grid.events(WorkerChanged, pool="web", state="leaving")
    assert not grid.served


def test_no_worker_goes_in_place_of_a_marked_one_if_its_department_would_then_evict_an_outsider():
    left, right = {"side": "left"}, {"side": "right"}
    grid = Scenario(
        department("lab", reserved=5),
        tenant("small", pool(max_replicas=4, node_selector=right), parent="lab", reserved=3),
        tenant("medium", pool(size=2, max_replicas=1, node_selector=left), parent="lab", reserved=1),
        tenant("other", pool(node_selector=right), reserved=0, weight=100),
        tenant("large", pool(size=3, node_selector=left), reserved=0),
        nodes=[node("l", 3, labels=left), node("r", 4, labels=right)],
    )
    grid.submit("medium", 60, seconds=1500).submit("small", 3, seconds=3950).run(until=10)
    grid.submit("small", seconds=4700).submit("small", 9).submit("large", seconds=1000).run(until=4000)
    grid.submit("other", 2).run(until=2 * HALF_LIFE_S)
    assert grid.starts("large")
    assert not grid.served


def test_a_turn_in_another_team_keeps_no_free_room_from_a_reserved_worker_in_a_shortage():
    ssd = {"disk": "ssd"}
    pools = pool("big", size=3, node_selector=ssd), pool("small", max_replicas=1, node_selector=ssd)
    grid = Scenario(
        tenant("first", *pools, reserved=3),
        tenant("second", pool(size=2, node_selector=ssd), reserved=3),
        nodes=[node("fast", 3, labels=ssd), node("unselected", 3)],
    )
    grid.submit("small", 9, seconds=2000).run(until=10).submit("big").run(until=400)
    grid.submit("second").run(until=500)
    assert grid.starts("second") == [405]


def test_a_minimum_that_is_lent_another_flavor_while_its_claim_waits_is_not_replaced_for_ever():
    size, reserved = {"cpu": 2} | gpus(1), {"cpu": 2} | gpus(a100=1, t4=0)
    plain = tenant("plain", pool(size=2), reserved=4)
    grid = Scenario(
        plain,
        tenant("train", pool(size=size), reserved=reserved),
        nodes=[node("a", size, flavor="a100"), node("t", size, flavor="t4", cordoned=True), node("x", 2)],
        flavors=flavors("a100", "t4"),
    )
    grid.submit("plain", 3).run(until=10).change_node("t", cordoned=False)
    grid.change_policy(plain, tenant("train", pool(size=size, min_replicas=1), reserved=reserved))
    grid.run(until=100)
    assert len(grid.events(WorkerChanged, pool="train", reason="Bound")) == 1
