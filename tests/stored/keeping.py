"""Records rows and topics as running services write them, beside `golden.py`'s samples. For a release:

    pytest -p tests.stored.keeping tests/controllers

It adds a row of each shape that those tests make the services write, and never takes one out. A version that
has no recording of the bus yet also gets that.
"""

import asyncio
import inspect
import json
from importlib.metadata import version
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from sublet.controllers.framework import store
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.cluster import ClusterDelta
from sublet.controllers.wiring import SERVICES
from sublet.runtime.framing import FORMAT
from tests.runtime.virtual_time import in_virtual_time
from tests.runtime.world import World

FOLDER = Path(__file__).parent / f"format-{FORMAT}"
_SERVICE_OF = {service.controller: name for name, service in SERVICES.items()}
RECORDING = FOLDER / f"bus-{version('sublet')}.json"
_rows = json.loads(path.read_text()) if (path := FOLDER / "rows.json").exists() else {}


def _shape(value):
    match value:
        case dict():
            return tuple(sorted((key, _shape(each)) for key, each in value.items() if "/" not in key))
        case list():
            return tuple(sorted(set(map(repr, map(_shape, value)))))
    return type(value).__name__


class _Watched(store._Table):
    def __init__(self, row_type, saved):
        super().__init__(row_type, saved)
        frames = inspect.stack(0)
        name = next(frame.frame.f_locals["name"] for frame in frames if frame.function == "table")
        owners = (_SERVICE_OF.get(type(frame.frame.f_locals.get("self"))) for frame in frames)
        self._kept = _rows.setdefault(next(filter(None, owners), "test"), {}).setdefault(name, [])
        self._shapes = set(map(_shape, self._kept))

    def __setitem__(self, key, row):
        super().__setitem__(key, row)
        dumped = self.dump({key: row})[key]
        if (shape := _shape(dumped)) not in self._shapes and len(json.dumps(dumped)) < 2000:
            self._shapes.add(shape)
            self._kept.append(dumped)


@pytest.fixture(autouse=True)
def _watch_tables(monkeypatch):
    def table(self, name, row_type):
        return _Watched(row_type, {})

    monkeypatch.setattr(store, "_Table", _Watched)
    monkeypatch.setattr(store.MemoryStore, "table", table)


@in_virtual_time
async def _record_the_bus():
    """In mid-grace: a has two busy workers and a task waiting, and b claims one."""
    world = World(a=1, b=1)
    async with world.running():
        await world.keep_busy("a", 2)
        await world.publish("task-submitted", tenant="a", task="waits")
        await world.publish("task-submitted", tenant="b", task="claim")
        await asyncio.sleep(3)
    records = []
    for topic in (*world.topics.public(), *world.topics.internal()):
        async with world.bus.read({Partition(topic.name, n): 0 for n in range(topic.partitions)}) as reader:
            records += await reader.poll(0)
    recording = {
        "cluster": TypeAdapter(ClusterDelta).dump_python(
            world.cluster.simulated.everything(), mode="json", by_alias=True
        ),
        "records": [
            [*r.partition, r.value.decode(), [(k, v.decode()) for k, v in r.headers]] for r in records
        ],
    }
    RECORDING.write_text(json.dumps(recording, separators=(",", ":")) + "\n")


def pytest_sessionfinish():
    FOLDER.mkdir(exist_ok=True)
    services = {name: tables for name, tables in _rows.items() if not name.startswith("test")}
    (FOLDER / "rows.json").write_text(json.dumps(services, separators=(",", ":"), sort_keys=True) + "\n")
    if not RECORDING.exists():
        _record_the_bus()
