"""Decides when one grid has a round of planning, runs the round, and reports the load of its nodes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from sublet.api.events import Eviction
from sublet.api.policy.balance import Balance
from sublet.controllers.balancer.candidates import why_worker_stays
from sublet.controllers.balancer.load import above, overload_of
from sublet.controllers.balancer.moves import MoveLog, MoveRecord
from sublet.controllers.balancer.plan import MOVING, TOO_FAR_APART, RoundPlanner
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.balancer.readings import LoadReading
from sublet.controllers.balancer.snapshot import GridSnapshot, NodeUsage
from sublet.controllers.balancer.warning_limiter import WarningLimiter
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import FRESH_FOR_S, Emit
from sublet.controllers.framework.messages.balancer import Move, NodeLoad
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.slices import Pause

COOLDOWN_S = 300
"""How long a node that lost a pod should get no new ones."""
BATCH_WINDOW_S = 5
"""A node's first reading triggers a round after this delay, since other nodes' may be just behind it."""


class GridRounds:
    def __init__(self, grid: str, interval_s: float, moves: MoveLog, time: float) -> None:
        self._moves = moves
        self._moved_at = max((record.move.at for record in moves.of_grid(grid).values()), default=-math.inf)
        """The time of the last round that moved a pod."""
        self._ran_at = -math.inf
        self._is_unsettled = False
        """Whether a cool node's reading matters: a hot node has no destination, or a worker has notice."""
        self.due = max(time, self._moved_at + interval_s) if self._moved_at > -math.inf else math.inf
        self.loads = ReplicatedTable[NodeLoad]()

    def schedule(self, reading: LoadReading, balance: Balance, time: float) -> None:
        """Bring the next round forward. A newly hot node waits only for the last round that moved a pod."""
        is_hot = reading.hot_streak >= (1 if reading.is_after_gap else balance.samples)
        is_reported = reading.node.name in self.loads.rows
        if is_hot or is_reported or self._is_unsettled:
            last = self._moved_at if is_hot and not is_reported else max(self._ran_at, self._moved_at)
            self.due = min(self.due, max(time, last + balance.interval))
        if reading.is_first and (self._is_unsettled or balance.use_deviation_thresholds):
            self.due = min(self.due, max(time + BATCH_WINDOW_S, self._moved_at + balance.interval))

    def run(self, snapshot: GridSnapshot, warnings: WarningLimiter) -> Iterator[Emit | Pause]:
        """Yield an event for each evicted pod. A worker's move has none, since the scaler carries it out."""
        time = snapshot.time
        for key in _obsolete_moves(snapshot):
            self._moves.end(key, time, stayed=True)
        plan = RoundPlanner(replace(snapshot, records=self._moves.of_grid(snapshot.grid.name)))
        yield from plan.plan()
        for key, record in plan.moves.items():
            self._moves.begin(key, record)
        self._ran_at = time
        self._moved_at = time if plan.moves else self._moved_at
        is_stuck = any(load.reason != MOVING for load in plan.loads.values())
        self._is_unsettled = is_stuck or any(record.move.worker for record in self._moves.pending.values())
        expires_at = self._report_loads(snapshot, plan.loads, warnings)
        self.due = max(expires_at, time + snapshot.readings.balance.interval)
        moves = [record.move for record in plan.moves.values()]
        yield from (_eviction(move, plan.figures[move.node]) for move in moves if move.worker is None)

    def _report_loads(self, snapshot: GridSnapshot, hot: dict[str, NodeLoad], log: WarningLimiter) -> float:
        """Report the hot nodes and those that cool down. Return when the first of those reports expires."""
        loads: dict[str, NodeLoad] = {}
        expiries = [snapshot.readings.fresh[node].at + FRESH_FOR_S for node in hot]
        for record in self._moves.of_grid(snapshot.grid.name).values():
            if snapshot.time < record.move.at + COOLDOWN_S:
                expiries.append(record.move.at + COOLDOWN_S)
                if not record.stayed:
                    message = f"Node {record.move.node} has lately lost pods for its load."
                    loads[record.move.node] = NodeLoad(record.grid, "Cooling", message, over=False)
        # A node that is seldom read stays hot until its next reading is overdue, or its status would flap.
        for node, load in self.loads.rows.items():
            last = snapshot.readings.expired.get(node) if load.reason == TOO_FAR_APART else None
            if last and snapshot.time < (overdue_at := last.at + last.gap_s + FRESH_FOR_S):
                expiries.append(overdue_at)
                loads[node] = load
        loads |= hot
        for node, load in loads.items():
            old = self.loads.rows.get(node)
            if load.over and load.reason not in (MOVING, old and old.reason):
                log.add(node, load.reason, load.message, snapshot.time)
        self.loads.replace(loads)
        return min(expiries, default=math.inf)


def _eviction(move: Move, figures: str) -> Emit:
    event = Eviction(
        reason=move.reason,
        message=f"Pod {move.name} leaves node {move.node}, where {figures}; {move.destination} has room.",
        worker=move.name,
        namespace=move.namespace,
        uid=move.uid,
        node=move.node,
        tasks=[],
    )
    return Emit(event, move.cause)


def _obsolete_moves(snapshot: GridSnapshot) -> Iterator[str]:
    """Yield the workers' moves that became pointless during their notice. A missing reading cancels none."""
    for key, record in snapshot.records.items():
        if not record.is_pending or (worker := record.move.worker) is None:
            continue
        worker_pod = snapshot.cache.worker_pods.get(worker)
        if worker_pod is None or worker_pod.pod.killed_at is not None:
            continue
        source = snapshot.nodes.get(record.move.node)
        destination = snapshot.nodes.get(record.move.destination)
        if (
            not _is_allowed(record, worker, snapshot.cache)
            or (source and not above(source.reading.load, source.high, record.move.reason))
            or (destination and _is_overfull(destination, record, snapshot.pods))
        ):
            yield key


def _is_allowed(record: MoveRecord, worker: str, cache: Cache) -> bool:
    source = cache.nodes.get(record.move.node)
    destination = cache.nodes.get(record.move.destination)
    if not (source and destination) or source.lock is not None or destination.why_closed:
        return False
    key = cache.worker_pods[worker].planned_as
    is_suitable = cache.suits(destination, key, cache.pool_for(key).spec.token)
    return is_suitable and not why_worker_stays(cache, worker)


def _is_overfull(usage: NodeUsage, record: MoveRecord, pods: PodIndex) -> bool:
    """Whether the node is over a limit once all incoming pods are counted, this move's included."""
    free = usage.free(pods)
    return bool(overload_of(usage.load, usage.ceiling)) or any(free[name] < 0 for name in record.requests)
