"""Rows and topics that running services left behind open, whole. `keeping.py` records them."""

import json

import pytest
from pydantic import TypeAdapter

from loadtest.stack.rigs.stores import rows_of
from sublet.api.units import parse_time
from sublet.controllers.framework.bus import Outgoing
from sublet.controllers.framework.cluster import ClusterDelta
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES
from sublet.runtime.term.startup import TableTypes
from sublet.runtime.topics import ensure_topics
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World
from tests.stored.golden import FORMATS

RECORDINGS = [path for folder in FORMATS for path in sorted(folder.glob("bus*.json"))]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_every_kind_of_row_opens_and_loses_nothing(folder):
    for service, tables in json.loads((folder / "rows.json").read_text()).items():
        for name, rows in tables.items():
            saved = {str(number): row for number, row in enumerate(rows)}
            store = TrackedStore({name: saved})
            store.table(name, TableTypes(SERVICES[service])[name])
            assert rows_of(store) == {name: saved}, f"The {service}'s {name} do not open whole."


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
@in_virtual_time
async def test_a_grid_that_was_left_in_mid_grace_goes_on(path):
    world, recording = World(a=1, b=1), json.loads(path.read_text())
    await ensure_topics(world.bus, world.topics)
    for topic, number, value, headers in recording["records"]:
        headers = [(name, text.encode()) for name, text in headers]
        await world.bus.send([Outgoing(topic, value.encode(), headers=headers, partition=number)])
    delta = TypeAdapter(ClusterDelta).validate_python(recording["cluster"])
    with world.cluster.changing() as now:
        for pod in delta.pods.values():
            world.cluster.simulated.put_pod(pod, now)
        for deployment in delta.deployments.values():
            world.cluster.simulated.put_deployment(deployment, now)

    async with world.running():
        await world.until(lambda: world.workers("b"))

    [notice], [eviction] = await world.events("notice"), await world.events("eviction")
    assert parse_time(eviction["time"]) == pytest.approx(parse_time(notice["data"]["deadline"]), abs=0.1)
    assert (eviction["data"]["worker"], len(eviction["data"]["tasks"])) == (notice["data"]["worker"], 1)
