"""What both sides of the cluster port do for placed tasks: locks, tolerations and pins."""

import pytest

from sublet.adapters.cluster.kubernetes.names import ANCHORED
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.adapters.cluster.kubernetes.write.node_protection import KEEP_THIS_NODE
from sublet.controllers.framework.cluster import Lock
from sublet.controllers.framework.constraints import FORMER_LOCK, LOCK, Taint, Toleration

GPU = {"key": "gpu", "effect": "NoSchedule"}


async def lock(world, node, hold):
    assert await world.outcome(Lock(node, hold)) == "done"
    await world.until(lambda: world.nodes[node].lock == hold)


async def test_a_lock_is_put_on_replaced_and_taken_off_beside_other_taints(world):
    node = await world.node(taints=[GPU])
    for hold in (None, "one", "one", "two", None):
        await lock(world, node, hold)
        assert world.nodes[node].taints == (Taint("gpu"), *([Taint(LOCK, hold)] if hold else []))
    assert await world.outcome(Lock("no-such", "one")) == "gone"


@pytest.mark.parametrize("hold", ["one", None])
async def test_the_taint_of_an_earlier_version_is_a_lock_until_it_is_replaced(world, hold):
    node = await world.node(taints=[{"key": FORMER_LOCK, "value": "one", "effect": "NoSchedule"}])
    assert world.nodes[node].lock == "one"
    assert await world.outcome(Lock(node, hold)) == "done"
    await world.until(lambda: world.nodes[node].taints == ((Taint(LOCK, hold),) if hold else ()))


async def test_only_its_own_pods_pass_a_lock_until_it_is_taken_off(world):
    node = await world.node(taints=[GPU])
    await lock(world, node, "one")
    own, other = await world.deployment(2, tolerations=[{"key": "gpu", "operator": "Exists"}])
    await world.template(tolerations=[{"key": "gpu", "operator": "Exists"}])

    await world.admit(own, node, tolerations=(Toleration(LOCK, "one"),))
    await world.admit(other, node, tolerations=(Toleration(LOCK, "two"),))
    await world.create_job(node=node, tolerations=(Toleration(LOCK, "one"),))

    await world.exactly(2, ready=True)
    assert [pod.name for pod in await world.exactly(1, unschedulable=True)] == [other.name]
    await lock(world, node, None)
    await world.exactly(3, ready=True)


async def test_a_pod_that_may_run_nowhere_else_is_pinned_whatever_its_place_depends_on(world):
    await world.node(cpu=64)
    small = await world.node(cpu=1)
    spread = {"maxSkew": 1, "topologyKey": "world", "whenUnsatisfiable": "DoNotSchedule"}
    [pod] = await world.deployment(1, topologySpreadConstraints=[spread])
    await world.admit(pod, small, nowhere_else=True)
    assert [each.node for each in await world.exactly(1, ready=True)] == [small]


async def test_node_autoscalers_keep_a_locked_node_and_what_others_set_stays(real):
    path, theirs = f"/api/v1/nodes/{(node := await real.node())}", {"karpenter.sh/do-not-disrupt": "true"}
    real.request("PATCH", path, {"metadata": {"annotations": theirs}})

    def marks():
        annotations = real.request("GET", path)["metadata"]["annotations"]
        return {name: annotations[name] for name in annotations.keys() & {ANCHORED, *KEEP_THIS_NODE}}

    for hold in ("one", "two"):
        await lock(real, node, hold)
        assert marks().items() > KEEP_THIS_NODE.items()
    await lock(real, node, None)
    assert marks() == theirs


async def test_a_taint_that_is_added_between_the_read_and_the_write_stays(real, connection, monkeypatch):
    node, get = await real.node(), connection.get

    async def overtaken(path):
        monkeypatch.undo()
        before = await get(path)
        real.request("PATCH", path, {"spec": {"taints": [GPU]}})
        return before

    monkeypatch.setattr(connection, "get", overtaken)
    assert (await perform(connection, Lock(node, "one"))).outcome == "done"
    await real.until(lambda: real.nodes[node].lock)
    assert real.nodes[node].taints == (Taint("gpu"), Taint(LOCK, "one"))
