from loadtest.stack.rigs.stores import rows_of
from sublet.api.envelope import Cause
from sublet.api.events import Placement
from sublet.api.policy import Policy
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cluster import CallResult, Lock
from sublet.controllers.framework.constraints import LOCK, Taint
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.gangs import Gang, GangAllocation
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import TrackedStore
from tests.scenario import node, policy, tenant

OURS = {"grid": "ours"}
POLICY = policy(tenant("a"), node_selector=OURS)


def host(name, lock=None, labels=OURS):
    return node(name, 4, labels=labels, taints=(Taint(LOCK, lock),) if lock else ())


def cluster(*nodes, rules=POLICY):
    return ClusterReport(True, rules, nodes={each.name: each for each in nodes})


def plan(*nodes, exclusive=True):
    gang = Gang("a/a", Placement(exclusive=exclusive), None, 0, 0, 0, Cause("1"))
    return PlanReport(full=True, allocations={"a/t": GangAllocation("one", nodes, gang, 0)} if nodes else {})


class Rig:
    def __init__(self, saved=None):
        self.store = TrackedStore(saved or {})
        self.actuator, self.time = Actuator(self.store, Shard()), 100

    def calls(self, *inputs, after=0):
        self.time += after
        outputs = self.actuator.step(inputs, Now(self.time, self.time))
        return [each for each in outputs if isinstance(each, Lock)]


def test_a_lock_is_asked_for_until_it_is_seen_and_again_if_someone_takes_it_off():
    rig, call = Rig(), Lock("n1", "one")
    assert rig.calls(cluster(host("n1"), host("n2")), plan("n1", "n1")) == [call]
    assert rig.calls(CallResult(call, "failed")) == []
    assert rig.calls(after=1) == [call]
    assert rig.calls(CallResult(call, "done"), cluster(host("n1", "one"))) == []
    assert rig.calls(after=60) == []
    assert rig.calls(cluster(host("n1"))) == [call]


def test_an_allocation_that_is_not_exclusive_locks_nothing():
    assert Rig().calls(cluster(host("n1")), plan("n1", exclusive=False)) == []


def test_a_lock_that_was_never_seen_is_taken_off_when_its_hold_ends():
    rig, unlock = Rig(), Lock("n1", None)
    [call] = rig.calls(cluster(host("n1")), plan("n1"))
    assert rig.calls(plan()) == []
    assert rig.calls(CallResult(call, "done")) == [unlock]
    assert rig.calls(CallResult(unlock, "done")) == rig.calls(after=60) == []
    assert rows_of(rig.store)["locked"] == {}


def test_a_lock_with_no_owner_is_taken_off_only_in_its_own_grids():
    nodes = cluster(host("n1", "old"), host("n2", "theirs", labels={}))
    assert Rig().calls(nodes, plan()) == [Lock("n1", None)]


def test_a_lock_is_taken_off_though_its_grid_was_deleted_while_the_actuator_was_down():
    rig = Rig()
    rig.calls(cluster(host("n1")), plan("n1"))
    restarted = Rig(rows_of(rig.store))
    assert restarted.calls(cluster(host("n1", "one"), rules=Policy()), plan()) == [Lock("n1", None)]


def test_the_taint_of_an_earlier_version_is_replaced_while_its_hold_lasts_and_else_taken_off():
    nodes = [node(name, 4, labels=OURS, taints=(Taint("sublet.dev/hold", "one"),)) for name in ("n1", "n2")]
    assert Rig().calls(cluster(*nodes), plan("n1")) == [Lock("n1", "one"), Lock("n2", None)]
