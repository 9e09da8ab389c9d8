"""A policy of only Headrooms, on the memory bus."""

import asyncio
from dataclasses import replace

from sublet.controllers.wiring import SERVICES
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World, with_spare_nodes


@in_virtual_time
async def test_the_size_outlasts_its_node_and_the_bus():
    before = with_spare_nodes(0, World(a=4))
    cluster = before.cluster.simulated
    async with before.running():
        await before.until(lambda: cluster.placeholders)
    with before.cluster.changing() as now:
        cluster.remove_node("node", now)

    after = with_spare_nodes(2, World(a=4))
    after.context = replace(after.context, cluster=before.cluster)
    async with after.running():
        await after.until(lambda: len(cluster.pods) == 2)
    assert [pod.requests["cpu"] for pod in cluster.pods.values()] == [4000, 4000]


@in_virtual_time
async def test_placeholders_stay_while_the_warmer_is_away():
    world = with_spare_nodes(1, World(a=4))
    pods = world.cluster.simulated.pods
    async with world.running():
        await world.until(lambda: pods)
    names = list(pods)
    async with world.running(*(name for name in SERVICES if name != "warmer")):
        await asyncio.sleep(60)
    assert list(pods) == names
