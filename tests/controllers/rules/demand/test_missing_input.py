"""What Sublet does when it cannot know: workers that say nothing, input that stops, nodes that die."""

from sublet.api.events import Eviction, ReplicaChange, TaskFinished, TaskStarted, WorkerChanged
from sublet.controllers.framework.controller import Now, Resync
from tests.scenario import GRACE, IDLE_AFTER, LONG, POD_START, Scenario, node, tenant


def taken_over(workers, *others, capacity):
    """A's Deployment has run for 100 s when its Pool is made."""
    grid = Scenario(tenant("a"), *others, capacity=capacity)
    grid.change_policy(*others).change_deployment("a", replicas=workers, gated=False).run(until=100)
    return grid.change_policy(tenant("a"), *others)


def test_workers_from_before_the_pool_all_stay_while_no_event_comes():
    grid = taken_over(40, capacity=40).run(until=10_000)
    assert grid.workers == {"a": 40}
    assert not grid.events(WorkerChanged, state="leaving")


def test_a_worker_from_before_the_pool_goes_once_an_event_shows_it_idle():
    grid = taken_over(3, capacity=3).run(until=200)
    idle, *others = grid.pods("a")
    grid.tell(TaskFinished(task="old", tenant="a", worker=idle.name)).run(until=1000)
    assert grid.pods("a") == others


def test_a_worker_from_before_the_pool_gets_the_whole_grace():
    grid = taken_over(2, tenant("b", reserved=1), capacity=2).submit("b").run(until=1000)
    assert grid.times(Eviction) == [100 + GRACE]


def test_without_start_events_all_workers_are_busy_while_a_task_is_open():
    grid = Scenario(tenant("a"), capacity=4)
    grid.applications.unsaid = {TaskStarted}
    assert grid.submit("a", seconds=[10, 10, 10, 1000]).run(until=1000).workers == {"a": 4}
    assert grid.warnings == {"NoStartEvents"}
    assert grid.run(until=POD_START + 1000 + IDLE_AFTER).workers == {"a": 0}


def test_without_start_events_no_worker_goes_to_a_claimant_before_the_deadline():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=2)
    grid.applications.unsaid = {TaskStarted}
    grid.submit("a", seconds=[10, LONG]).run(until=100).submit("b").run(until=100 + GRACE - 1)
    assert grid.workers == {"a": 2, "b": 0}
    assert grid.run(until=100 + GRACE).workers["b"] == 1


class CutOff:
    """A controller whose watermark has stopped, while its clock runs on."""

    def __init__(self, controller, watermark):
        self._controller = controller
        self._watermark = watermark

    def step(self, inputs, now):
        return self._controller.step(inputs, Now(now.time, self._watermark))

    def next_deadline(self):
        return None


def outage(grid, *, until, meanwhile=()):
    """Steps every controller now and then with stale input. `meanwhile` is read when the outage is over."""
    engine = grid.engine
    healthy, since = dict(engine.controllers), engine.time
    engine.controllers.update({name: CutOff(controller, since) for name, controller in healthy.items()})
    for time in range(since + 20, until + 1, 20):
        engine.inboxes["observer"].append(Resync())
        grid.run(until=time)
    engine.controllers.update(healthy)
    engine.inboxes["observer"].append(Resync())
    return grid.tell(*meanwhile)


def test_nothing_shrinks_while_input_is_stale():
    grid = Scenario(tenant("a"), capacity=20).submit("a", 20, seconds=10).run(until=20)
    assert outage(grid, until=620).workers == {"a": 20}
    assert len(grid.events(ReplicaChange)) == 1
    assert grid.run(until=620 + IDLE_AFTER).workers == {"a": 0}


def test_a_deadline_that_passes_while_input_is_stale_evicts_when_it_is_fresh():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=100)
    assert not outage(grid.submit("b").run(until=100), until=700).evictions
    assert grid.run(until=1000).times(Eviction) == [700]


def test_what_was_said_during_an_outage_is_read_before_anyone_is_evicted():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=100)
    cancelled = TaskFinished(task="b:1", tenant="b", outcome="cancelled")
    outage(grid.submit("b").run(until=100), until=700, meanwhile=[cancelled]).run(until=1000)
    assert len(grid.withdrawn) == 1
    assert not grid.evictions


def with_four_victims_stuck():
    """B has claimed a whole node's worth from A, and the pods that were evicted for it do not end."""
    grid = Scenario(tenant("a"), tenant("b", reserved=4), nodes=[node("n1", 4), node("n2", 4)])
    grid.submit("a", 4, priority=1).run(until=10)
    [spared] = grid.nodes_of("a")
    grid.submit("a", 4).run(until=100)
    for key, pod in grid.cluster.pods.items():
        if pod.node != spared:
            grid.cluster.stick(key)
    grid.submit("b", 4).run(until=100 + GRACE)
    [stuck_on] = {eviction.node for eviction in grid.evictions}
    return grid, stuck_on, spared


def test_victims_on_a_dead_node_are_written_off_and_the_room_is_reclaimed_elsewhere():
    grid, dead, other = with_four_victims_stuck()
    grid.change_node(dead, down_since=100 + GRACE).run(until=1000)
    assert len(grid.events(WorkerChanged, state="gone", reason="NodeLost")) == 4
    assert grid.nodes_of("b") == {other: 4}


def test_victims_that_stay_terminating_on_a_live_node_hold_their_room():
    grid, live, _ = with_four_victims_stuck()
    grid.run(until=5000)
    assert not grid.events(WorkerChanged, state="gone", node=live)
    assert not grid.events(WorkerChanged, tenant="b", node=live)
    assert not [pod for pod in grid.cluster.pods.values() if pod.unschedulable]


def test_a_worker_whose_node_is_deleted_is_announced_as_lost_with_it():
    grid = Scenario(tenant("a"), nodes=[node("spot", 1)]).submit("a").run(until=10)
    grid.cluster.remove_node("spot", 10)
    assert [event.reason for event in grid.run(until=20).events(WorkerChanged, state="gone")] == ["NodeLost"]
