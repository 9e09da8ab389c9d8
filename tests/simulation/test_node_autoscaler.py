import pytest

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.cluster import NodeGroup
from sublet.controllers.framework.cluster import CreateJob, Lock, Template
from sublet.controllers.framework.constraints import Constraints, Toleration
from sublet.simulation.node_autoscaler import NodeAutoscaler
from sublet.simulation.results.model import NodeGroupHours

TOLERANT = Constraints(tolerations=(Toleration(),))


class Cloud:
    def __init__(self, *groups):
        defaults = {"name": "big", "max": 4, "startup": 240, "allocatable": {"cpu": 4}}
        self.cluster = SimulatedCluster(pod_start_s=0)
        self.nodes = NodeAutoscaler(self.cluster, [NodeGroup.model_validate(defaults | g) for g in groups], 0)

    def run(self, name, cores, time, constraints=TOLERANT):
        self.cluster.put_template(Template("apps", name, {"cpu": cores * 1000}, constraints), time)
        self.cluster.apply(CreateJob("apps", name, name, "seat", None), time)
        self.nodes.advance(time)

    def end(self, name, time):
        self.cluster.end(f"apps/{name}-0", "succeeded", time)
        self.nodes.advance(time)

    def wait(self):
        self.nodes.advance(time := self.nodes.next_time())
        return time, list(self.cluster.nodes)


def test_the_minimum_is_up_with_initial_state_and_stays():
    cloud = Cloud({"min": 2})
    cloud.nodes.advance(0)
    assert list(cloud.cluster.nodes) == ["big-1", "big-2"]
    assert cloud.nodes.next_time() is None
    assert [(each.name, each.node_hours) for each in cloud.nodes.summary(1800)] == [("big", 1)]


def test_a_node_is_billed_from_the_request_until_it_has_been_empty_for_a_while():
    cloud = Cloud({"emptyFor": "2m"})
    cloud.run("a", 4, time=600)
    assert cloud.wait() == (840, ["big-1"])
    cloud.end("a", 2280)
    assert cloud.wait() == (2400, [])
    assert cloud.nodes.summary(7200) == [NodeGroupHours("big", 0.5, 1, 2)]


def test_pods_share_a_node_that_is_booting():
    cloud = Cloud({})
    for time, name in enumerate("abc"):
        cloud.run(name, 2, time)
    assert [cloud.wait(), cloud.wait()] == [(240, ["big-1"]), (242, ["big-1", "big-2"])]
    assert cloud.nodes.next_time() is None


def test_a_new_pod_keeps_an_empty_node():
    cloud = Cloud({})
    cloud.run("a", 4, 0)
    cloud.wait()
    cloud.end("a", 300)
    cloud.run("b", 4, 330)
    assert (cloud.cluster.pods["apps/b-0"].node, cloud.nodes.next_time()) == ("big-1", None)


def test_a_full_group_leaves_the_rest_to_the_next():
    cloud = Cloud({"max": 1}, {"name": "spare", "max": 1})
    for name in "abc":
        cloud.run(name, 4, 0)
    assert cloud.wait() == (240, ["big-1", "spare-1"])
    assert cloud.nodes.next_time() is None


@pytest.mark.parametrize(("cores", "constraints"), [(5, TOLERANT), (1, Constraints())])
def test_no_node_is_added_for_a_pod_that_could_not_run_on_it(cores, constraints):
    cloud = Cloud({"taints": [{"key": "big-worker-only"}]})
    cloud.run("a", cores, 0, constraints)
    assert cloud.nodes.summary(3600) == [NodeGroupHours("big", 0, 0, 0)]


def test_an_empty_node_stays_while_it_is_locked():
    cloud = Cloud({})
    cloud.run("a", 4, time=0)
    cloud.wait()
    cloud.end("a", 300)
    for hold, time, goes_at in (("one", 310, None), (None, 1000, 1060)):
        cloud.cluster.apply(Lock("big-1", hold), time)
        cloud.nodes.advance(time)
        assert cloud.nodes.next_time() == goes_at
