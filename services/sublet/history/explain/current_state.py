"""Describes where a task, worker, pool or node stands now. The first sentence follows "At 08:00, "."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from sublet.adapters.display.text import counted, duration, listed, number, timestamp
from sublet.api.policy import key_of
from sublet.history.explain.past_events import Subject, author_of, node_of
from sublet.history.explain.wait_reasons import WaitReasons
from sublet.history.state.view import InstallationView
from sublet.history.status import pool_rows


def describe_current_state(
    subject: Subject, view: InstallationView, now: float, zone: tzinfo
) -> Iterator[str]:
    describe = {"task": _task, "worker": _worker, "pool": _pool, "node": _node}[subject.kind]
    return describe(subject, view, now, zone)


def _task(subject: Subject, view: InstallationView, now: float, zone: tzinfo) -> Iterator[str]:
    task = view.tasks.known.get(subject.key)
    if task is None:
        yield "it is over."
        return
    if task.state == "ended":
        yield f"it is over: {task.outcome}."
    elif task.state == "running":
        where = f"run on {listed(task.running)}" if task.running else "had its nodes"
        yield f"it has {where} for {duration(now - task.since)}."
        for name in task.running:
            yield from _notice_of(key_of(task.tenant, name), f"Worker {name}", view, now, zone)
    else:
        pool = view.pool_of(task)
        yield f"it has waited for {duration(now - task.since)}{f' in pool {pool}' if pool else ''}."
        yield from WaitReasons(view, task.tenant, pool, now, zone).of_task(task)
    if task.record.lost_s:
        yield f"In all, it has lost {duration(task.record.lost_s)} of work."


def _worker(subject: Subject, view: InstallationView, now: float, zone: tzinfo) -> Iterator[str]:
    worker = view.workers.known.get(subject.key)
    tasks = view.tasks.on_worker.get(subject.key, {})
    if worker and worker.is_present:
        node = f", on {node_of(worker)}" if worker.node else ", with no node yet"
        yield f"it is {worker.state} in pool {worker.pool}{node}."
        if worker.failure:
            yield f"It cannot run ({worker.failure.failure}). {worker.failure.message}"
    else:
        yield "no worker-changed event mentions it." if tasks else "it is gone."
    if tasks:
        yield f"It runs {listed(tasks)}."
    elif worker and worker.is_present and subject.key in view.named_busy():
        yield "Its queue shows that it has work."
    yield from _notice_of(subject.key, "It", view, now, zone)


def _notice_of(key: str, who: str, view: InstallationView, now: float, zone: tzinfo) -> Iterator[str]:
    if (worker := view.workers.known.get(key)) is None or (notice := worker.notice) is None:
        return
    if worker.evicted:
        yield f"{who} is being evicted."
    else:
        due = notice.deadline.timestamp()
        source = author_of(notice)
        yield f"{who} has notice from {source}: {duration(due - now)} is left, until {timestamp(due, zone)}."


def _pool(subject: Subject, view: InstallationView, now: float, zone: tzinfo) -> Iterator[str]:
    row = next((row for row in pool_rows(view) if key_of(row.tenant, row.name) == subject.key), None)
    if row is None:
        yield "it has no workers, and is in no policy that is known."
        return
    workers = f"{counted(row.workers, 'worker')} ({row.busy:,} busy, {row.noticed:,} under notice)"
    yield f"it has {workers} and {counted(row.waiting, 'waiting task')}."
    waiting = WaitReasons(view, row.tenant, row.name, now, zone)
    if row.waiting:
        yield from waiting.of_pool()
    else:
        yield from filter(None, [row.message, *waiting.problems()])


def _node(subject: Subject, view: InstallationView, now: float, zone: tzinfo) -> Iterator[str]:
    name = subject.name
    cache = view.cache
    workers = view.workers.on_node.get(name, {}).values()
    tenants = Counter(worker.tenant for worker in workers)
    by_tenant = (f"{counted(count, 'worker')} of {tenant}" for tenant, count in sorted(tenants.items()))
    yield f"it has {listed(by_tenant) or 'no workers'}."
    flavors = (
        [cache.flavor_of(cache.nodes[name])]
        if name in cache.nodes
        else [each.shape.flavor for each in workers]
    )
    if flavor := next(filter(None, flavors), None):
        yield f"Its flavor is {flavor}."
    if "observer" in view.reporting:
        if (node := cache.nodes.get(name)) is None:
            yield "It is not in the cluster."
        elif node.down_since is not None:
            yield f"It has not been Ready since {timestamp(node.down_since, zone)}."
        elif node.cordoned:
            yield "It is cordoned."
    for _, hold in view.holds.values():
        if name in hold.nodes:
            yield f"It is locked for {hold.tenant}/{hold.task}, whose hold is {hold.state}."
    if name in view.node_metrics:
        time, reading = view.node_metrics[name]
        whole = reading.allocatable
        uses = (
            f"{used / whole[what]:.0%} of its {what}" if whole.get(what) else f"{number(used)} {what}"
            for what, used in reading.usage.items()
        )
        yield f"It used {listed(uses)} when it was last measured, {duration(now - time)} ago."
    if "balancer" in view.reporting and (load := cache.node_loads.get(name)):
        yield f"{'It is hot. ' * load.over}{load.message}"
