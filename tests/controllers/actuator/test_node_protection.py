from sublet.controllers.actuator.pods.node_protection import LONG_S, SWEEP_S
from sublet.controllers.framework.cluster import CallResult, ProtectNode
from tests.scenario import Scenario, pool, tenant


def test_a_worker_protects_its_node_again_if_removing_the_protection_took_until_its_next_task_ran():
    grid = Scenario(tenant("a", pool(min_replicas=1), reserved=1), capacity=1)
    cluster, apply, held_up = grid.cluster, grid.cluster.apply, []

    def slow_to_let_go(call, time):
        if isinstance(call, ProtectNode) and not call.protects_node:
            held_up.append(call)
            return CallResult(call, "done")
        return apply(call, time)

    cluster.apply = slow_to_let_go
    grid.submit("a", seconds=60).run(until=100).submit("a").run(until=100 + LONG_S + 2 * SWEEP_S)
    [call] = held_up
    apply(call, 100 + LONG_S + 2 * SWEEP_S)
    assert [pod.protects_node for pod in cluster.pods.values()] == [False]

    grid.run(until=200)

    assert [pod.protects_node for pod in cluster.pods.values()] == [True]
