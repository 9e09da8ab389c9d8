"""What earlier versions stored opens, whole. The folders here are only ever added to: see `keeping.py`."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from loadtest.support.stores import rows_of
from sublet.bus.port import Outgoing
from sublet.cluster.port import Sight
from sublet.contract.units import parse_time
from sublet.frame.core import Shard
from sublet.frame.store import TrackedStore
from sublet.runtime.parcels import FORMAT
from sublet.runtime.topics import ready
from sublet.wiring import SERVICES
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World

FORMATS = [Path(__file__).parent / f"format-{number}" for number in range(1, FORMAT + 1)]


class RowTypes(dict):
    """Stands in for a service's store, to learn what tables it has."""

    def __init__(self, service):
        SERVICES[service].core(self, Shard())

    def table(self, name, row_type):
        self[name] = row_type
        return {}


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_every_kind_of_row_opens_and_loses_nothing(folder):
    for service, tables in json.loads((folder / "rows.json").read_text()).items():
        for name, rows in tables.items():
            saved = {str(number): row for number, row in enumerate(rows)}
            store = TrackedStore({name: saved})
            store.table(name, RowTypes(service)[name])
            assert rows_of(store) == {name: saved}, f"The {service}'s {name} do not open whole."


@pytest.mark.parametrize("service", SERVICES)
def test_rows_of_every_table_are_kept(service):
    kept = json.loads((FORMATS[-1] / "rows.json").read_text()).get(service, {})
    assert [name for name in RowTypes(service) if not kept.get(name)] == []


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@in_virtual_time
async def test_a_grid_that_was_left_in_mid_grace_goes_on(folder):
    world, recording = World(a=1, b=1), json.loads((folder / "bus.json").read_text())
    await ready(world.bus, world.topics)
    for topic, number, value, headers in recording["records"]:
        headers = [(name, text.encode()) for name, text in headers]
        await world.bus.send([Outgoing(topic, value.encode(), headers=headers, partition=number)])
    sight = TypeAdapter(Sight).validate_python(recording["cluster"])
    with world.cluster.changing() as now:
        for pod in sight.pods.values():
            world.cluster.simulated.put_pod(pod, now)
        for deployment in sight.deployments.values():
            world.cluster.simulated.put_deployment(deployment, now)

    async with world.running():
        await world.until(lambda: world.workers("b"))

    [notice], [eviction] = await world.events("notice"), await world.events("eviction")
    assert parse_time(eviction["time"]) == pytest.approx(parse_time(notice["data"]["deadline"]), abs=0.1)
    assert (eviction["data"]["worker"], len(eviction["data"]["tasks"])) == (notice["data"]["worker"], 1)
