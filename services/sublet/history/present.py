"""Where a task, a worker, a pool or a node stands now. The first sentence follows "At 08:00, "."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from sublet.api.policy import key_of
from sublet.history.model import Chronicle
from sublet.history.sentences import Subject
from sublet.history.status import pool_rows
from sublet.history.text import author_of, counted, listed, moment, number, span
from sublet.history.waiting import Waiting

_OVER = "it is over."


def present_of(subject: Subject, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    tell = {"task": _task, "worker": _worker, "pool": _pool, "node": _node}[subject.kind]
    return tell(subject, chronicle, now, zone)


def _task(subject: Subject, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    task = chronicle.tasks.known.get(subject.key)
    if task is None:
        yield _OVER
        return
    if task.state == "ended":
        yield f"{_OVER[:-1]}: {task.outcome}."
    elif task.state == "running":
        where = f"run on {listed(task.running)}" if task.running else "had its nodes"
        yield f"it has {where} for {span(now - task.since)}."
        for name in task.running:
            yield from _peril(key_of(task.tenant, name), f"Worker {name}", chronicle, now, zone)
    else:
        pool = chronicle.pool_of(task)
        yield f"it has waited for {span(now - task.since)}{f' in pool {pool}' if pool else ''}."
        yield from Waiting(chronicle, task.tenant, pool, now, zone).of_task(task)
    if task.lost_s:
        yield f"In all, it has lost {span(task.lost_s)} of work."


def _worker(subject: Subject, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    worker, tasks = chronicle.crew.known.get(subject.key), chronicle.tasks.on_worker.get(subject.key, {})
    if worker and worker.holds_room:
        node = f", on node {worker.node}" if worker.node else ", with no node yet"
        yield f"it is {worker.state} in pool {worker.pool}{node}."
        if worker.failure:
            yield f"It cannot run ({worker.failure.failure}). {worker.failure.message}"
    else:
        yield "no worker-changed speaks of it." if tasks else "it is gone."
    if tasks:
        yield f"It runs {listed(tasks)}."
    yield from _peril(subject.key, "It", chronicle, now, zone)


def _peril(key: str, who: str, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    if (worker := chronicle.crew.known.get(key)) is None or (notice := worker.notice) is None:
        return
    if worker.evicted:
        yield f"{who} is being evicted."
    else:
        due, source = notice.deadline.timestamp(), author_of(notice)
        yield f"{who} has notice from {source}: {span(due - now)} is left, until {moment(due, zone)}."


def _pool(subject: Subject, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    row = next((row for row in pool_rows(chronicle) if key_of(row.tenant, row.name) == subject.key), None)
    if row is None:
        yield "it has no workers, and is in no policy that is known."
        return
    crew = f"{counted(row.workers, 'worker')} ({row.busy:,} busy, {row.noticed:,} under notice)"
    yield f"it has {crew} and {counted(row.waiting, 'waiting task')}."
    waiting = Waiting(chronicle, row.tenant, row.name, now, zone)
    if row.waiting:
        yield from waiting.of_pool()
    else:
        yield from filter(None, [row.message, *waiting.troubles()])


def _node(subject: Subject, chronicle: Chronicle, now: float, zone: tzinfo) -> Iterator[str]:
    name, cache = subject.name, chronicle.cache
    tenants = Counter(worker.tenant for worker in chronicle.crew.on_node.get(name, {}).values())
    crews = (f"{counted(workers, 'worker')} of {tenant}" for tenant, workers in sorted(tenants.items()))
    yield f"it has {listed(crews) or 'no workers'}."
    if "observer" in chronicle.reporting:
        if (node := cache.nodes.get(name)) is None:
            yield "It is not in the cluster."
        elif node.down_since is not None:
            yield f"It has not been Ready since {moment(node.down_since, zone)}."
        elif node.cordoned:
            yield "It is cordoned."
    for _, hold in chronicle.holds.values():
        if name in hold.nodes:
            yield f"It is locked for {hold.tenant}/{hold.task}, whose hold is {hold.state}."
    if name in chronicle.readings:
        time, reading = chronicle.readings[name]
        whole = reading.allocatable
        uses = (
            f"{used / whole[what]:.0%} of its {what}" if whole.get(what) else f"{number(used)} {what}"
            for what, used in reading.usage.items()
        )
        yield f"It used {listed(uses)} when it was last measured, {span(now - time)} ago."
    if "balancer" in chronicle.reporting and (heat := cache.heat.get(name)):
        yield f"{'It is hot. ' * heat.over}{heat.message}"
