"""What both sides of the cluster port do."""

from dataclasses import replace
from ipaddress import ip_address

from sublet.controllers.framework.cluster import (
    Admit,
    Deployment,
    Evict,
    InstallGate,
    MarkDraining,
    ReleaseDeployment,
    Scale,
)
from sublet.controllers.framework.constraints import Constraints, Taint

ONE_CORE = {"cpu": 1000, "pods": 1000}
HOUR_S = 3600


def scale(world, replicas, previous):
    return world.outcome(Scale(world.namespace, "worker", replicas, previous))


async def test_a_watch_starts_with_everything(world):
    node = await world.node(cpu=4, taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])
    [pod] = await world.deployment(1)
    await world.cluster.ping()

    async with world.cluster.watch() as deltas:
        delta = await anext(deltas)

    assert delta.full
    assert delta.nodes[node].allocatable == {"cpu": 4000, "pods": 110_000}
    assert delta.nodes[node].taints == (Taint("gpu", "yes"),)
    assert delta.pods[f"{world.namespace}/{pod.name}"] == pod
    assert (pod.requests, pod.gated, pod.node, pod.unschedulable) == (ONE_CORE, True, None, False)
    assert delta.deployments[f"{world.namespace}/worker"] == Deployment(
        world.namespace,
        "worker",
        1,
        ONE_CORE,
        Constraints(world.selector),
        revision=pod.revision,
        rolls_safely=False,
    )


async def test_a_removed_deployment_is_gone_with_its_pods(world):
    await world.workers(2)
    world.remove_deployment()
    await world.until(lambda: not world.pods and not world.deployments)
    assert await scale(world, 3, previous=2) == "gone"
    assert await world.outcome(InstallGate(world.namespace, "worker")) == "gone"


async def test_a_call_for_another_pod_of_that_name_changes_nothing(world):
    [pod] = await world.deployment(1)
    for name, uid in [(pod.name, "another"), ("nobody", pod.uid)]:
        target = (world.namespace, name, uid)
        for call in (Admit(*target, "seat-0", None), MarkDraining(*target), Evict(*target, 1)):
            assert await world.outcome(call) == "gone"

    assert await world.admit(pod, None) == "done"
    assert await world.exactly(1, uid=pod.uid, seat="seat-1", draining=False, killed_at=None)


async def test_scaling_up_from_nothing_makes_gated_pods_and_may_be_repeated(world):
    await world.deployment(0)
    assert [await scale(world, 3, previous=0) for _ in range(2)] == ["done", "done"]
    await world.exactly(3, gated=True)
    assert await world.until(lambda: world.deployments["worker"].replicas == 3)


async def test_lowering_fails_once_somebody_else_has_scaled(world):
    await world.deployment(4)
    assert await scale(world, 2, previous=3) == "failed"
    assert await scale(world, 2, previous=1) == "failed"
    assert await scale(world, 5, previous=6) == "failed"
    assert await scale(world, 5, previous=1) == "done"
    assert [await scale(world, 0, previous=5) for _ in range(2)] == ["done", "done"]
    await world.until(lambda: not world.pods)


async def test_an_admitted_pod_runs_where_it_was_sent_and_carries_its_seat(world):
    await world.node(cpu=64)
    small = await world.node(cpu=1)
    [pod] = await world.deployment(1)
    trace = f"00-{'1' * 32}-{'2' * 16}-01"

    assert await world.admit(pod, small, traceparent=trace) == "done"

    running = replace(pod, gated=False, node=small, ready=True, seat="seat-1", traceparent=trace)
    [seen] = await world.exactly(1, ready=True)
    assert seen == replace(running, address=str(ip_address(seen.address)), started_at=seen.started_at)
    assert await world.admit(pod, small) == "gone"


async def test_a_pod_with_no_node_named_keeps_to_the_selector(world):
    await world.node(cpu=64)
    blue = await world.node(cpu=1, labels={"colour": "blue"})
    first, second = await world.deployment(2)

    await world.admit(first, None, node_selector=(("colour", "blue"),))
    await world.admit(second, None, node_selector=(("world", "another"),))

    assert await world.exactly(1, name=first.name, node=blue)
    assert await world.exactly(1, name=second.name, unschedulable=True)


async def test_a_pod_waits_for_room_on_its_node_though_another_has_some(world):
    await world.node(cpu=64)
    small = await world.node(cpu=1)
    first, second = await world.deployment(2)
    await world.admit(first, small)
    await world.exactly(1, ready=True)
    await world.admit(second, small)
    await world.exactly(1, name=second.name, unschedulable=True)

    await world.evict(first)

    assert await world.exactly(1, name=second.name, node=small, ready=True, unschedulable=False)


async def test_a_taint_or_a_missing_resource_keeps_a_pod_off(world):
    plain = await world.node()
    tainted = await world.node(taints=[{"key": "gpu", "effect": "NoSchedule"}])
    [intolerant] = await world.deployment(1)
    [hungry] = await world.deployment(1, "hungry", requests={"example.com/gpu": "1"})
    [tolerant] = await world.deployment(1, "tolerant", tolerations=[{"key": "gpu", "operator": "Exists"}])

    for pod, node in [(intolerant, tainted), (hungry, plain), (tolerant, tainted)]:
        await world.admit(pod, node)

    await world.exactly(2, unschedulable=True)
    assert await world.exactly(1, name=tolerant.name, ready=True)


async def test_a_cordon_keeps_a_pod_off_until_it_is_lifted(world):
    node = await world.node()
    world.cordon(node, True)
    await world.until(lambda: world.nodes[node].cordoned)
    [pod] = await world.deployment(1)
    await world.admit(pod, node)
    await world.exactly(1, unschedulable=True)
    assert world.nodes[node].taints == ()

    world.cordon(node, False)

    assert await world.exactly(1, ready=True)


async def test_draining_marks_a_pod_and_leaves_it_running(world):
    [pod] = await world.workers(1)
    drain = MarkDraining(pod.namespace, pod.name, pod.uid)
    assert [await world.outcome(drain) for _ in range(2)] == ["done", "done"]
    assert await world.exactly(1, draining=True) == [replace(pod, draining=True)]


async def test_a_pod_that_dies_is_gone_and_its_replacement_is_gated(world):
    [pod] = await world.workers(1)
    world.crash(pod)
    await world.until(lambda: pod.name not in world.pods)
    assert await world.exactly(1, gated=True)
    assert await world.evict(pod) == "gone"


async def test_shrinking_behind_the_gate_removes_just_the_chosen_pods(world):
    pods = await world.workers(8)
    chosen, kept = pods[::3], [pod for pod in pods if pod not in pods[::3]]

    assert [await world.evict(pod) for pod in chosen] == ["done"] * 3
    await world.exactly(3, gated=True)
    assert await scale(world, 5, previous=8) == "done"

    await world.until(lambda: len(world.pods) == 5 and not world.having(gated=True))
    assert world.having() == kept
    assert {pod.uid for pod in world.history if pod.node} == {pod.uid for pod in pods}


async def test_shrinking_takes_gated_pods_before_one_that_waits_for_a_node(world):
    await world.deployment(3)
    await scale(world, 4, previous=3)
    older = set(world.pods)
    await world.exactly(4, gated=True)
    newest = max(world.having(), key=lambda pod: pod.name not in older)
    await world.admit(newest, "no-such-node")
    await world.exactly(1, unschedulable=True)

    await scale(world, 1, previous=4)

    assert [pod.name for pod in await world.exactly(1)] == [newest.name]


async def test_a_budget_refuses_an_eviction(world):
    [pod] = await world.workers(1)
    world.protect_workers()

    answer = await world.cluster.call(Evict(pod.namespace, pod.name, pod.uid, 30))

    assert answer.outcome == "refused"
    assert "disruption budget" in answer.detail
    await world.outcome(MarkDraining(pod.namespace, pod.name, pod.uid))
    assert await world.exactly(1, draining=True, killed_at=None)


async def test_a_pod_with_no_node_goes_at_once_whatever_its_grace(world):
    [pod] = await world.deployment(1, ignores_sigterm=True)
    assert await world.evict(pod, HOUR_S) == "done"
    assert await world.until(lambda: pod.name not in world.pods)


async def test_an_eviction_overrides_an_hour_of_termination_grace(world):
    [pod] = await world.workers(1, ignores_sigterm=True, terminationGracePeriodSeconds=HOUR_S)
    assert await world.evict(pod, grace_s=1) == "done"
    assert await world.until(lambda: pod.name not in world.pods)


async def test_the_first_grace_is_final(world):
    [pod] = await world.workers(1, ignores_sigterm=True)
    await world.evict(pod, HOUR_S)
    killed_at = await world.until(lambda: world.pods[pod.name].killed_at)

    assert [await world.evict(pod, grace_s) for grace_s in (2 * HOUR_S, 600, 0)] == ["done"] * 3

    await world.outcome(MarkDraining(pod.namespace, pod.name, pod.uid))
    assert await world.exactly(1, draining=True, killed_at=killed_at)


async def test_a_pod_on_a_dead_node_stays_terminating_until_the_node_is_back(world):
    [pod] = await world.workers(1)
    world.kill_node(pod.node)
    await world.until(lambda: world.nodes[pod.node].down_since and not world.pods[pod.name].ready)

    await world.evict(pod, 0)
    [replacement] = await world.exactly(1, gated=True)
    await world.admit(replacement, await world.node())
    await world.exactly(1, ready=True)
    assert world.pods[pod.name].killed_at

    world.revive_node(pod.node)
    await world.until(lambda: pod.name not in world.pods and world.nodes[pod.node].down_since is None)


async def test_a_removed_node_takes_its_pods_along(world):
    [pod] = await world.workers(1)
    world.remove_node(pod.node)
    await world.until(lambda: not world.nodes and pod.name not in world.pods)
    assert await world.exactly(1, gated=True)


async def test_installing_the_gate_leaves_running_pods_alone_and_gates_new_ones(world):
    await world.node()
    await world.deployment(3, gated=False)
    running = await world.exactly(3, ready=True, seat=None)
    assert not world.deployments["worker"].gated

    install = InstallGate(world.namespace, "worker")
    assert [await world.outcome(install) for _ in range(2)] == ["done", "done"]
    await world.until(lambda: world.deployments["worker"].gated and not world.deployments["worker"].rolling)
    await scale(world, 4, previous=3)

    await world.exactly(1, gated=True)
    assert world.having(gated=False) == running
    assert len({pod.uid for pod in world.history}) == 4


async def test_the_gate_is_not_installed_during_a_rollout(world):
    await world.node()
    await world.deployment(2, gated=False)
    await world.exactly(2, ready=True)
    world.start_endless_rollout()
    await world.until(lambda: world.deployments["worker"].rolling)

    answer = await world.cluster.call(InstallGate(world.namespace, "worker"))

    assert (answer.outcome, answer.detail) == ("failed", "A rollout is under way.")


async def test_the_gate_moves_between_the_template_and_the_webhook_with_no_new_pod(world):
    running = await world.workers(2)

    for by_webhook, gated_by in [(True, "webhook"), (False, "both"), (True, "webhook")]:
        assert await world.outcome(InstallGate(world.namespace, "worker", by_webhook)) == "done"
        await world.until(lambda now=gated_by: world.deployments["worker"].gated_by == now)

    assert world.deployments["worker"].gated
    assert world.deployments["worker"].rolls_safely
    assert {pod.uid for pod in world.history} == {pod.uid for pod in running}


async def test_a_deployment_that_is_handed_back_starts_its_pods_and_can_be_taken_over_again(world):
    await world.workers(1)
    await scale(world, 2, previous=1)
    await world.exactly(1, gated=True)

    assert await world.outcome(ReleaseDeployment(world.namespace, "worker")) == "done"

    await scale(world, 3, previous=2)
    await world.exactly(3, ready=True)
    assert len({pod.uid for pod in world.history}) == 3
    assert await world.outcome(InstallGate(world.namespace, "worker")) == "done"


async def test_the_template_can_stand_in_for_the_webhook_during_a_rollout(world):
    running = await world.workers(2)
    world.start_endless_rollout()
    await world.until(lambda: world.deployments["worker"].rolling)

    for by_webhook, gated_by in [(True, "webhook"), (False, "both")]:
        assert await world.outcome(InstallGate(world.namespace, "worker", by_webhook)) == "done"
        await world.until(lambda now=gated_by: world.deployments["worker"].gated_by == now)

    assert world.having(ready=True) == running
