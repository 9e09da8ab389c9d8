from dataclasses import replace

import pytest

from sublet.controllers.framework.cluster import KeepPlaceholders
from sublet.controllers.framework.constraints import LOCK, Taint, Toleration
from tests.controllers.warmer.harness import BOOT, GI, MI, HeadroomCluster, user_node

CLASS = {"cron": "0 1 * * *", "duration": "1h", "nodes": 2}


def test_a_placeholder_is_the_least_node_less_its_residents_and_a_little_memory():
    grid = HeadroomCluster(
        nodes=[user_node("big", 6, 24 * GI), user_node("small"), user_node("other", 1, labels={})]
    )
    grid.start_pod("logs", 0.25, GI, node="small", resident=True).start_pod("notebook", node="small")
    grid.headroom().run(until=5)
    assert grid.size == {"cpu": 3.75, "memory": 15 * GI - 265 * MI}
    assert (grid.placeholders, grid.figures) == (["big"], (1, 1, 0))
    assert grid.cluster.placeholders["spare"].owner == "Headroom-spare"


@pytest.mark.parametrize("memory", [16 * GI, 400 * MI])
def test_two_never_share_a_node(memory):
    grid = HeadroomCluster(nodes=[user_node("n1", 0, memory)]).headroom(nodes=2).run(until=5)
    assert (grid.placeholders, grid.figures) == (["n1", "waiting"], (2, 1, 1))


def test_a_pod_displaces_the_placeholder_at_once_and_the_placeholder_brings_the_next_node():
    grid = HeadroomCluster(least=1).headroom().run(until=10).start_pod("notebook").run(until=15)
    assert (grid.cluster.pods["hub/notebook"].ready, grid.figures) == (True, (1, 0, 1))
    grid.run(until=10_000)
    assert (grid.placeholders, grid.user_nodes) == (["user-2"], ["user-1", "user-2"])


def test_nodes_are_warm_in_a_window_and_go_when_it_closes():
    later = CLASS | {"duration": "30m", "nodes": 5}
    grid = HeadroomCluster(least=0).headroom(nodes=0, requests={"cpu": 3}, schedule=[CLASS, later])
    assert grid.run(until=3599).user_nodes == []
    assert grid.run(until=3600 + BOOT + 2).figures == (2, 2, 0)
    assert (grid.run(until=7300).user_nodes, grid.figures) == ([], (0, 0, 0))


def test_the_size_outlasts_the_last_node_and_a_restart():
    grid = HeadroomCluster(nodes=[user_node("n1")]).headroom(nodes=0, schedule=[CLASS]).run(until=10)
    size = grid.size
    grid.cluster.remove_node("n1", 10)
    grid.run(until=1000).restart().run(until=3610)
    assert (grid.size, grid.placeholders) == (size, ["waiting"] * 2)
    assert grid.reason_and_message("Sized")[0] == "Remembered"


def test_the_size_is_not_remembered_for_other_nodes():
    grid = HeadroomCluster(nodes=[user_node("n1")]).headroom().run(until=10)
    assert grid.headroom(nodeSelector={"pool": "gpu"}).run(until=20).cluster.placeholders == {}


def test_the_size_stands_while_a_new_nodes_residents_arrive_and_follows_a_lasting_change():
    grid = HeadroomCluster(nodes=[user_node("n1")]).start_pod("logs-1", node="n1", resident=True).headroom()
    grid.run(until=10).cluster.remove_node("n1", 10)
    grid.run(until=20).cluster.put_node(user_node("n2"))
    assert grid.run(until=80).size["cpu"] == 3
    assert grid.start_pod("logs-2", node="n2", resident=True).run(until=1000).size["cpu"] == 3
    grid.start_pod("agent", node="n2", resident=True).run(until=1020)
    assert (grid.size["cpu"], grid.placeholders) == (2, ["n2"])
    grid.cluster.kill("hub/agent", 1020)
    assert grid.run(until=1400).size["cpu"] == 3


def test_a_selector_that_matches_nothing_is_named():
    grid = HeadroomCluster(nodes=[user_node("n1")]).headroom(nodeSelector={"pool": "usr"}).run(until=5)
    reason, message = grid.reason_and_message("Sized")
    assert message.startswith("The nodeSelector pool=usr matches no node")
    assert (grid.warned(reason), grid.figures) == ([f"Headroom spare: {message}"], (1, 0, 0))


def test_with_requests_such_a_selector_is_named_when_no_node_has_come():
    grid = HeadroomCluster(least=1).headroom(nodeSelector={"pool": "usr"}, requests={"cpu": 1})
    assert grid.run(until=800).reason_and_message("Warm")[0] == "Booting"
    assert grid.run(until=910).warned("NoNodeCame") == [
        "Headroom spare: No spare node came in 15 minutes. The nodeSelector pool=usr matches no node."
    ]


def test_a_taint_is_named_until_it_is_tolerated():
    grid = (
        HeadroomCluster(nodes=[user_node("n1", taints=(Taint("dedicated", "user"),))]).headroom().run(until=5)
    )
    assert "its taint dedicated is not among the tolerations" in grid.reason_and_message("Warm")[1]
    grid.headroom(tolerations=[{"key": "dedicated", "value": "user"}]).run(until=10)
    assert grid.figures == (1, 1, 0)


def test_requests_that_fit_no_node_are_named():
    grid = (
        HeadroomCluster(nodes=[user_node("n1"), user_node("n2", 2)])
        .headroom(requests={"cpu": 8})
        .run(until=5)
    )
    message = "Its requests (cpu 8) fit no selected node: n1 has room for cpu 4."
    assert (
        grid.reason_and_message("Sized") == grid.reason_and_message("Warm") == ("RequestsFitNoNode", message)
    )
    assert grid.warned("RequestsFitNoNode") == [f"Headroom spare: {message}"]


def test_the_placeholders_of_a_deleted_headroom_go():
    grid = HeadroomCluster(least=1).headroom().run(until=10).delete_headroom().run(until=11)
    assert (grid.placeholders, grid.cluster.placeholders) == ([], {})


def test_a_restart_leaves_the_placeholders_alone():
    grid = HeadroomCluster(least=1).headroom().run(until=10)
    pods = dict(grid.cluster.pods)
    assert grid.restart().run(until=1000).cluster.pods == pods


def test_a_cordoned_node_is_not_warm_and_its_placeholder_moves_on():
    grid = (
        HeadroomCluster(least=1).headroom().run(until=10).change_node("user-1", cordoned=True).run(until=15)
    )
    assert grid.figures == (1, 0, 1)
    assert grid.run(until=1000).placeholders == ["user-2"]


@pytest.mark.parametrize("closed", [{"cordoned": True}, {"down_since": 10}, {"taints": (Taint(LOCK, "1"),)}])
def test_only_the_placeholder_of_a_closed_node_moves_and_no_template_changes(closed):
    grid = (
        HeadroomCluster(nodes=[user_node(name) for name in ("n1", "n2", "n3")])
        .headroom(nodes=2)
        .run(until=10)
    )
    template = grid.cluster.placeholders["spare"]
    [staying] = [pod for pod in grid.cluster.pods.values() if pod.node == "n2"]
    grid.change_node("n1", **closed).run(until=15)
    assert (grid.placeholders, grid.cluster.placeholders["spare"]) == (["n2", "n3"], template)
    assert staying in grid.cluster.pods.values()


def test_a_placeholder_that_would_only_come_back_is_not_evicted():
    grid = HeadroomCluster(nodes=[user_node("n1")]).headroom(
        tolerations=[{"key": LOCK, "operator": "Exists"}]
    )
    pods = dict(grid.run(until=10).cluster.pods)
    assert grid.change_node("n1", taints=(Taint(LOCK, "1"),)).run(until=100).cluster.pods == pods


def under_admission(grid, admit):
    """Returns the list to which each write of the placeholders is added."""
    apply, writes = grid.cluster.apply, []

    def admitting(call, now):
        if not (isinstance(call, KeepPlaceholders) and call.wanted):
            return apply(call, now)
        writes.append(call.wanted)
        return replace(apply(replace(call, wanted=admit(call.wanted)), now), call=call)

    grid.cluster.apply = admitting
    return writes


def as_autopilot(written):
    return replace(
        written,
        requests=(("cpu", 1250), ("ephemeral-storage", GI * 1000)),
        node_selector=(("arch", "amd64"), *written.node_selector),
        tolerations=(*written.tolerations, Toleration("kubernetes.io/arch", "amd64", "NoSchedule")),
        scheduler_name="gke.io/optimize-utilization-scheduler",
    )


def test_what_admission_adds_to_the_template_causes_no_further_write():
    grid = HeadroomCluster(least=1)
    writes = under_admission(grid, as_autopilot)
    grid.headroom(requests={"cpu": 1.1}, tolerations=[{"key": "spot"}]).run(until=3600)
    assert len(writes) == 1

    grid.headroom(requests={"cpu": 1}).run(until=7200)
    assert [(each.requests, each.tolerations) for each in writes[1:]] == [((("cpu", 1000),), ())]


@pytest.mark.parametrize(
    "edit", [{"replicas": 5}, {"requests": (("cpu", 1),)}, {"node_selector": ()}, {"tolerations": ()}]
)
def test_an_edit_of_what_sublet_owns_is_undone(edit):
    grid = HeadroomCluster(least=1).headroom(tolerations=[{"key": "spot"}]).run(until=10)
    wanted = grid.cluster.placeholders["spare"]
    grid.cluster.apply(KeepPlaceholders("spare", replace(wanted, **edit)), 10)
    assert grid.run(until=20).cluster.placeholders["spare"] == wanted


def test_a_new_leader_writes_the_template_once_so_that_an_upgrade_reaches_it():
    grid = HeadroomCluster(least=1).headroom().run(until=10)
    writes = under_admission(grid, lambda written: written)
    grid.restart().run(until=3600)
    assert writes == [grid.cluster.placeholders["spare"]]
