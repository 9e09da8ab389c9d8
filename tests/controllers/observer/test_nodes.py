from dataclasses import replace

import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.controllers.framework.cluster import ClusterDelta, Deployment, Pod
from sublet.controllers.framework.constraints import TOKEN, Taint
from sublet.controllers.framework.controller import Emit, Now, Shard
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.observer.service import Observer
from tests.scenario import node, policy, pool, tenant

WITH_TOKEN = policy(tenant("a", pool(token="db")))


def report(observer, *inputs):
    return observer.step(inputs, Now(1, 1))[-1]


def pod(name, **fields):
    return Pod("default", name, name, {"cpu": 500}, node="n1", **fields)


def test_a_node_says_what_others_take_and_names_the_first_that_a_hold_must_wait_for():
    observer = Observer(TrackedStore({}), Shard())
    pods = [
        pod("a-worker", deployment="a"),
        pod("agent", resident=True),
        pod("batch", ended="succeeded"),
        *(pod(f"web-{n}") for n in range(4)),
    ]
    delta = ClusterDelta(True, {"n1": node("n1", 4)}, {f"default/{each.name}": each for each in pods})
    seen = report(observer, WITH_TOKEN, delta).nodes["n1"]
    assert (seen.allocatable["cpu"], seen.taken) == (1500, {"cpu": 2500})
    assert seen.blocking_pods == ("default/web-0", "default/web-1", "default/web-2")

    seen = report(observer, ClusterDelta(pods={f"default/web-{n}": None for n in range(3)})).nodes["n1"]
    assert (seen.taken, seen.blocking_pods) == ({"cpu": 1000}, ("default/web-3",))


def test_a_token_outlasts_its_node_and_a_restart_for_as_long_as_a_pool_has_it():
    observer = Observer(store := TrackedStore({}), Shard())
    assert report(observer, WITH_TOKEN, ClusterDelta(True)).tokens == ()
    nodes = {"n1": node("n1", 4, labels={TOKEN: "db"}), "n2": node("n2", 4, taints=(Taint(TOKEN, "gpu"),))}
    assert report(observer, ClusterDelta(nodes=nodes)).tokens == ("db", "gpu")
    assert report(observer, ClusterDelta(nodes=dict.fromkeys(nodes))).tokens == ("db",)

    observer = Observer(TrackedStore(rows_of(store)), Shard())
    assert report(observer, WITH_TOKEN, ClusterDelta(True)).tokens == ("db",)
    assert report(observer, policy(tenant("a"))).tokens == ()


@pytest.mark.parametrize(
    ("since", "reason"), [({}, "Gone"), ({"down_since": 0.5}, "NodeLost"), ({"up_since": 0.5}, "NodeLost")]
)
def test_a_worker_that_goes_while_its_node_is_down_or_just_back_has_gone_with_it(since, reason):
    observer, n1 = Observer(store := TrackedStore({}), Shard()), node("n1", 4)
    deployments = {"default/a": Deployment("default", "a", 1, {"cpu": 500})}
    pods = {"default/worker": pod("worker", deployment="a")}
    report(observer, policy(tenant("a")), ClusterDelta(True, {"n1": n1}, pods, deployments=deployments))

    observer = Observer(TrackedStore(rows_of(store)), Shard())
    delta = ClusterDelta(True, {"n1": replace(n1, **since)}, deployments=deployments)
    outputs = observer.step([policy(tenant("a")), delta], Now(1, 1))

    assert [each.event.reason for each in outputs if isinstance(each, Emit)] == [reason]
