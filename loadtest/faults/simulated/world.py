"""A running scenario: the bus, the cluster, the applications, and a simulated process for each service."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from loadtest.faults.simulated.api_server import ApiServer, ApiServerConnection
from loadtest.faults.simulated.applications import Applications
from loadtest.faults.simulated.bus_connection import BusConnection
from loadtest.faults.simulated.own_pods import JobController
from loadtest.faults.simulated.own_queue import OwnQueue
from loadtest.faults.simulated.poller import SimulatedPoller
from loadtest.faults.simulated.process import Process
from loadtest.faults.simulated.scenario import Scenario
from loadtest.stack.faulty_bus import FaultyBus
from loadtest.stack.faulty_cluster import FaultyCluster
from loadtest.stack.virtual_time import clock
from sublet.adapters.files.workload import Workload
from sublet.api.envelope import OBSERVER_SOURCE, Envelope, decode, encode
from sublet.api.events import Notice, QueueDepth, Reservation, TaskEnded, TaskEvent
from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Outgoing, Partition
from sublet.controllers.framework.cluster import Deployment, Node, Pod
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.topics import Topics
from sublet.servers.gateway.ledger_client import LedgerClient

RUNNING = ("intake", "observer", "ledger", "scaler", "preemptor", "actuator")
"""The other services have nothing to do in these scenarios."""
POD_START_S = 2
PROGRESS_DEADLINE_S = 45
ONE_CORE = thousandths({"cpu": 1, "pods": 1})
_WORK_EVERY_S = 0.7
_SMALL_TURN_EVENTS = 1


class Replica(NamedTuple):
    service: str
    bus_connection: BusConnection
    task: asyncio.Task[None]


class Sent(NamedTuple):
    at: float
    """When the event reached the bus, by the true clock."""
    envelope: Envelope


class World:
    def __init__(self, scenario: Scenario, tasks: asyncio.TaskGroup) -> None:
        self.scenario = scenario
        self.tasks = tasks
        self.bus = FaultyBus(clock)
        self.topics = Topics(partitions=2, shards=scenario.shards)
        self.cluster = FaultyCluster(POD_START_S)
        self.plane = ApiServer(self.cluster)
        self.applications = Applications(scenario.concurrency, scenario.own_queue, self._publish)
        self.replicas: list[Replica] = []
        self.history: list[Sent] = []
        self.delays_s: Callable[[], list[float]] = lambda: [0]
        """Returns the delay of each copy of an application's event on its way to the bus."""
        self.last_record_of: dict[str, Outgoing] = {}
        """By tenant, the latest event that reached the bus."""
        self._ids = count()
        self._seen_ids = set[str]()
        self._noticed = set[str]()
        self.policies: list[tuple[float, Policy]] = []
        self.reservations: dict[str, Reservation] = {}
        """By tenant, the latest `reservation` event."""
        self.overbooked: dict[str, int] = {}
        """The cores that tenants reserve by mistake, which override `reserved`."""
        self.paused = set[str]()
        self.reserve(scenario.reserved)
        self.jobs = JobController(self.policies[0][1], Workload(clock(), list(scenario.jobs)), self.plane)
        with self.plane.changing() as now:
            for name, cpu in scenario.nodes.items():
                self.cluster.put_node(
                    Node(name, thousandths({"cpu": cpu, "pods": 100}), scenario.labels_of(name)), now
                )
            for name in scenario.reserved:
                deployment = Deployment("default", name, 0, ONE_CORE, progress_deadline_s=PROGRESS_DEADLINE_S)
                self.cluster.put_deployment(deployment, now, labels={"app": name})

    def reserve(self, reserved: dict[str, int]) -> None:
        self.reserved = reserved
        self.apply_policy()

    def apply_policy(self) -> None:
        self.plane.apply_policy(policy := self.scenario.policy(self.reserved | self.overbooked, self.paused))
        self.policies.append((clock(), policy))

    def start(self, service: str, process: Process) -> None:
        bus_connection = BusConnection(self.bus, process)
        context = RuntimeContext(
            bus_connection, self.topics, ApiServerConnection(self.plane, process), clock=process.clock
        )
        if self.scenario.own_topics:
            context = replace(context, turn_events=_SMALL_TURN_EVENTS)
        task = self.tasks.create_task(leadership.run(context, [SERVICES[service]]))
        self.replicas.append(Replica(service, bus_connection, task))

    def kill(self, replica: Replica) -> None:
        replica.bus_connection.process.is_dead = True
        replica.task.cancel()
        self.replicas.remove(replica)

    def workers(self) -> list[Pod]:
        """Return the worker pods that use capacity: those that are not gated, on nodes that are up."""
        return self._using_capacity(pod for pod in self.cluster.pods.values() if pod.deployment)

    def tenants_pods(self) -> list[Pod]:
        """Return those, and the tenants' own pods that use capacity."""
        return self.workers() + self._using_capacity(self.jobs.pods())

    def _using_capacity(self, pods: Iterable[Pod]) -> list[Pod]:
        down = {name for name, node in self.cluster.nodes.items() if node.down_since is not None}
        return [pod for pod in pods if not pod.gated and pod.node not in down]

    @property
    def is_under_notice(self) -> bool:
        return any(pod.name in self._noticed and pod.killed_at is None for pod in self.tenants_pods())

    async def submit(self, speedup: float = 1) -> None:
        began = clock()
        for burst in self.scenario.bursts:
            await asyncio.sleep(began + burst.at_s / speedup - clock())
            for duration_s in burst.durations_s:
                self.applications.submit(burst.tenant, duration_s)

    async def work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            own_queue = None
            if tenant := self.scenario.own_queue:
                own_queue = OwnQueue(tenant, ledger := LedgerClient(self.bus, self.topics), self.applications)
                tasks.create_task(ledger.run())
            polled = self.scenario.polled
            poller = SimulatedPoller(polled, self.applications, self._publish) if polled else None
            while True:
                await asyncio.sleep(_WORK_EVERY_S)
                alive = {pod.name: pod for pod in self.workers() if pod.ready and pod.killed_at is None}
                self.applications.work(alive, self._noticed, clock())
                self.jobs.work()
                if poller:
                    poller.poll(clock())
                if own_queue:
                    own_queue.follow(alive, tasks)

    async def record(self) -> None:
        own = [self.topics.own(tenant) for tenant in self.scenario.own_topics if self.scenario.jobs]
        starts = {
            Partition(each.name, n): 0
            for each in (*self.topics.public(), *own)
            for n in range(each.partitions)
        }
        own_names = {each.name for each in own}
        async with self.bus.read(starts) as reader:
            while True:
                for record in sorted(await reader.poll(60), key=lambda record: record.time):
                    # What an application writes to its own topic is noted as it is sent.
                    if record.partition.topic not in own_names or OBSERVER_SOURCE.encode() in record.value:
                        self._on_event(Sent(record.time, decode(record.value)))

    def _on_event(self, sent: Sent) -> None:
        self.history.append(sent)
        if sent.envelope.id in self._seen_ids:
            return
        self._seen_ids.add(sent.envelope.id)
        match sent.envelope.event:
            case Notice(worker=worker, state=state):
                (self._noticed.add if state == "served" else self._noticed.discard)(worker)
            case Reservation() as reservation:
                self.reservations[reservation.tenant] = reservation
            case TaskEnded(task=task, outcome="succeeded"):
                self.applications.end(self.applications.named(task))

    def _publish(self, event: TaskEvent | QueueDepth) -> None:
        if isinstance(event, TaskEvent) and event.tenant == self.scenario.polled:
            return
        envelope = Envelope(f"event-{next(self._ids)}", "application", clock(), event)
        is_own = event.tenant in self.scenario.own_topics
        topic = self.topics.of_tenant(event.tenant) if is_own else self.topics.of_event(type(event))
        record = Outgoing(topic, encode(envelope))

        async def send(delay_s: float) -> None:
            await asyncio.sleep(delay_s)
            await self.bus.send([record])
            self.last_record_of[event.tenant] = record
            if is_own:
                # Sublet must allow for this event from now on, even while a transaction hides it.
                self._on_event(Sent(clock(), envelope))

        for delay_s in self.delays_s():
            self.tasks.create_task(send(delay_s))
