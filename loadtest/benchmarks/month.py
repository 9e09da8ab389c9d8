"""The services' memory and restart time through a simulated month of steady load.

Three tenants, with both kinds of queue, take turns to be busy, so cores are lent and reclaimed all the time.
"""

import gc
import sys
import time
from random import Random
from types import FunctionType, ModuleType

import click
import orjson

from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.stack.documents import document
from loadtest.stack.rigs.stores import rows_of
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.envelope import Envelope
from sublet.api.events import Eviction, Placement, TaskSubmitted
from sublet.api.policy import Policy
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES
from sublet.simulation.actors.external_queue import SimulatedApplications
from sublet.simulation.actors.own_queue import SimulatedWorkers
from sublet.simulation.actors.placed_tasks import PlacedTasks
from sublet.simulation.cluster_setup import build_engine
from sublet.simulation.simulate import ActorGroup

DAY_S = 86400
QUEUES = {"a": "external", "b": "sublet", "c": "external"}


def policy() -> Policy:
    worker = {"requests": {"cpu": 1}}
    return Policy.model_validate(
        {
            "grids": [document("Grid", "g", capacity={"cpu": 12})],
            "tenants": [document("Tenant", t, reserved={"cpu": 4}, queue=q) for t, q in QUEUES.items()],
            "pools": [
                document("Pool", t, "default", tenant=t, targetRef={"name": t}, worker=worker) for t in QUEUES
            ],
        }
    )


def workload(days: int) -> Workload:
    """Every 20 minutes, one tenant submits 20 tasks of up to 20 minutes, one of which needs two workers."""
    random, tenants, tasks = Random(0), list(QUEUES), []
    for burst in range(days * DAY_S // 1200):
        for n in range(20):
            placement = None if n else Placement(count=2)
            event = TaskSubmitted(task=f"{burst}-{n}", tenant=tenants[burst % 3], placement=placement)
            tasks.append(WorkloadTask(burst * 1200, random.randint(10, 1200), None, event))
    return Workload(0, tasks)


def bytes_under(root: object) -> int:
    seen, unvisited, total = set(), [root], 0
    while unvisited:
        each = unvisited.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen.add(id(each))
            total += sys.getsizeof(each)
            unvisited += gc.get_referents(each)
    return total


def restart_ms(snapshots: dict[str, bytes]) -> float:
    began = time.process_time()
    for name, snapshot in snapshots.items():
        SERVICES[name].controller(TrackedStore(orjson.loads(snapshot)), Shard())
    return (time.process_time() - began) * 1000


@click.command(help=__doc__)
@click.option("--days", default=30, show_default=True)
def main(days: int) -> None:
    rules, tasks, evictions = policy(), workload(days + 1), 0
    engine = build_engine(rules, None, 5, 0)
    stores = {name: TrackedStore({}) for name in engine.controllers}
    engine.controllers.update(
        {name: SERVICES[name].controller(store, Shard()) for name, store in stores.items()}
    )
    applications = SimulatedApplications(rules, tasks, engine.publish, 0)
    workers, placed = SimulatedWorkers(rules, tasks, engine), PlacedTasks(rules, tasks, engine)

    def count(envelope: Envelope) -> None:
        nonlocal evictions
        evictions += isinstance(envelope.event, Eviction)

    engine.listeners += [count, applications.on_event, workers.on_event, placed.on_event]
    print_header("Day", "Evictions so far", "Memory", "Stored", "Restart")
    for day in sorted({1, *range(5, days + 1, 5)}):
        engine.run(ActorGroup((applications, workers, placed)), day * DAY_S)
        for store in stores.values():
            store.take_changes()
        snapshots = {name: orjson.dumps(rows_of(store)) for name, store in stores.items()}
        memory, stored = bytes_under(engine.controllers) / 1000, sum(map(len, snapshots.values())) / 1000
        restart = min(restart_ms(snapshots) for _ in range(5))
        print_row(day, f"{evictions:,}", f"{memory:,.0f} kB", f"{stored:,.0f} kB", f"{restart:.0f} ms")


if __name__ == "__main__":
    main()
