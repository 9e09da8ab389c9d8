import asyncio

from sublet.controllers.framework import slices
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cluster import Node, Pod
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.runtime.framing import Unpacker
from sublet.runtime.term import pacing
from sublet.runtime.wire import Watermark, unwrap, wrap
from tests.runtime.virtual_time import clock, in_virtual_time
from tests.runtime.world import World


@in_virtual_time
async def test_the_loop_turns_between_two_long_steps(monkeypatch):
    monkeypatch.setattr(pacing, "LONG_STEP_S", 0)
    pacer, times = pacing.StepPacer(), []

    async def step():
        await pacer.wait()
        with pacer.stepping():
            times.append(clock())

    await asyncio.gather(step(), step(), step())
    assert [round((time - times[0]) / pacing.PAUSE_S) for time in times] == [0, 1, 2]


@in_virtual_time
async def test_a_large_report_is_decoded_once_and_then_forgotten(monkeypatch):
    monkeypatch.setattr(pacing, "SHARED_FROM_BYTES", 1)
    reports, report = pacing.SharedReports(), ClusterReport(True, tokens=("gpu",))
    first = reports.unwrap(wrap(report, "observer/0", 1))
    assert first == report
    assert reports.unwrap(wrap(report, "observer/0", 1)) is first
    await asyncio.sleep(pacing.SHARED_FOR_S + 1)
    assert reports.unwrap(wrap(report, "observer/0", 1)) is not first


@in_virtual_time
async def test_the_observer_reports_a_relist_and_what_came_meanwhile_before_its_watermark(monkeypatch):
    monkeypatch.setattr(slices, "PODS_PER_SLICE", 1)
    world = World(a=1)
    for number in range(600):
        name = f"other-{number}"
        world.cluster.simulated.pods[f"default/{name}"] = Pod("default", name, name, {}, node="node")
    async with world.running("observer"):
        await asyncio.sleep(1)
        with world.cluster.changing():
            world.cluster.simulated.put_node(Node("late", {}), clock())
        await asyncio.sleep(9)
    partition = Partition(world.topics.reports("observer"), 0)
    async with world.bus.read({partition: 0}) as reader:
        frames = map(Unpacker().add, await reader.poll(1))
    full, change, watermark, *_ = [unwrap(frame) for frame in frames if frame]
    assert (list(full.nodes), list(change.nodes), type(watermark)) == (["node"], ["late"], Watermark)
