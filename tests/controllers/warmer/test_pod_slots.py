from sublet.controllers.framework.constraints import FULL, LOCK, Constraints, Requirement, Taint, Toleration
from sublet.controllers.observer.nodes.rejections import FULL_FOR_S
from sublet.controllers.warmer.rejections import MAX_REPLICAS_PER_SHAPE, MAX_SHAPES
from tests.controllers.warmer.harness import BOOT, USER, HeadroomCluster, user_node


def test_a_rejection_is_reported_once_by_name_with_the_nodes_limit():
    grid = (
        HeadroomCluster(nodes=[user_node("n1", pods=29)]).run(until=10).reject("ada", node="n1").run(until=20)
    )
    grid.headroom().run(until=1000)
    message = "Node n1 turned away pod hub/ada (OutOfpods): its kubelet found it at its limit of 29 pods."
    assert (grid.posted_events("Pod", "ada"), grid.warned("OutOfPodSlots")) == (
        [("OutOfPodSlots", message)],
        [message],
    )


def test_it_brings_a_node_with_no_headroom_and_only_for_a_while():
    grid = HeadroomCluster(least=1).run(until=10).reject("ada", node="user-1").run(until=10 + BOOT)
    assert grid.placeholders == ["user-2"]
    assert (grid.run(until=1000).cluster.placeholders, len(grid.user_nodes)) == ({}, 1)


def test_the_placeholder_is_shaped_like_the_pod_but_not_tied_to_its_node():
    term = (Requirement("metadata.name", "In", ("n1",)), Requirement("purpose", "In", ("class",)))
    needs = Constraints(USER, (term,), (Toleration("dedicated"),))
    grid = HeadroomCluster(nodes=[user_node("n1")]).run(until=10).reject("ada", cpu=2, node="n1", needs=needs)
    (made,) = grid.run(until=11).cluster.placeholders.values()
    assert made.requests == (("cpu", 2000),)
    assert made.constraints == Constraints(USER | {"purpose": "class"}, tolerations=needs.tolerations)


def test_a_full_node_is_tainted_for_a_while_so_that_any_pod_waits_for_another():
    grid = HeadroomCluster(nodes=[user_node("n1")]).run(until=10).reject("ada", node="n1").run(until=11)
    grid.start_pod("bob").run(until=5 + FULL_FOR_S)
    assert (grid.cluster.nodes["n1"].taints, grid.cluster.pods["hub/bob"].node) == ((Taint(FULL),), None)
    grid.run(until=15 + FULL_FOR_S)
    assert (grid.cluster.nodes["n1"].taints, grid.cluster.pods["hub/bob"].node) == ((), "n1")


def test_a_taint_that_outlived_its_cause_while_sublet_was_down_is_taken_off():
    grid = HeadroomCluster(nodes=[user_node("n1", taints=(Taint("gpu"), Taint(FULL)))]).run(until=5)
    assert grid.cluster.nodes["n1"].taints == (Taint("gpu"),)


def test_cluster_autoscaler_leaves_sublets_taints_out_of_its_template_of_a_node():
    assert {key.partition("/")[0] for key in (LOCK, FULL)} == {
        "status-taint.cluster-autoscaler.kubernetes.io"
    }


def test_the_placeholder_of_a_pod_that_tolerates_everything_keeps_off_the_full_node():
    grid = HeadroomCluster(nodes=[user_node("n1", taints=(Taint("dedicated"),))]).run(until=10)
    grid.reject("ada", node="n1", needs=Constraints(USER, tolerations=(Toleration(),))).run(until=15)
    (made,) = grid.cluster.placeholders.values()
    assert (made.tolerations, grid.placeholders) == ((Toleration("dedicated"),), ["waiting"])


def test_a_storm_of_rejections_makes_few_placeholders():
    grid = HeadroomCluster(nodes=[user_node("n1")]).run(until=10)
    for number in range(200):
        grid.reject(f"pod-{number}", cpu=(1 + number % 20) / 10, node="n1")
    assert len(grid.run(until=20).placeholders) == MAX_SHAPES * MAX_REPLICAS_PER_SHAPE


def test_no_other_node_would_help_a_daemonsets_pod():
    grid = HeadroomCluster(least=1).run(until=10).reject("logs", node="user-1", resident=True).run(until=20)
    assert (len(grid.warned("OutOfPodSlots")), grid.placeholders) == (1, [])


def test_an_old_failed_pod_sets_nothing_off_after_a_restart():
    grid = HeadroomCluster(least=1).run(until=10).reject("ada", node="user-1").run(until=1000)
    grid.restart().run(until=1010)
    assert (grid.placeholders, grid.warned("OutOfPodSlots"), len(grid.posted_events("Pod", "ada"))) == (
        [],
        [],
        1,
    )


def test_a_full_node_is_not_warm_until_it_has_slots_again():
    grid = HeadroomCluster(nodes=[user_node("n1")]).headroom().run(until=10)
    grid.reject("logs", cpu=0, node="n1", resident=True).run(until=15)
    assert (grid.placeholders, grid.figures) == (["waiting"], (1, 0, 1))
    assert grid.run(until=15 + FULL_FOR_S).figures == (1, 1, 0)


def filled_with(cpu):
    grid = HeadroomCluster(nodes=[user_node("n1", pods=10)]).headroom()
    for number in range(9):
        grid.start_pod(f"pod-{number}", cpu, node="n1")
    return grid.run(until=5)


def test_a_pod_limit_that_binds_long_before_the_cores_is_warned_of():
    grid = filled_with(cpu=0.1)
    reason, message = grid.reason_and_message("EnoughPodSlots")
    assert "limit of 10 pods with over half of its 4 cores free" in message
    assert grid.warned(reason) == [message]


def test_one_that_binds_with_the_cores_is_not():
    grid = filled_with(cpu=0.4)
    assert (grid.reason_and_message("EnoughPodSlots")[0], grid.warnings) == ("SlotsLeft", set())
