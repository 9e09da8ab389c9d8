"""Decides which of an application's events are newer than what is known of a task.

Events may be duplicated, reordered or lost, and each producer has its own clock. Attempt numbers decide
first. Next come the timestamps of one worker, which share a clock, and last those of different producers. In
this module, `at` is the event's timestamp and `time` is the reader's clock.
"""

from sublet.api.events import CLOCK_SKEW_S, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.controller import Now
from sublet.controllers.ledger.tasks.gang_store import GangRecord
from sublet.controllers.ledger.tasks.names import is_bare_hold
from sublet.controllers.ledger.tasks.record import TaskRecord, WorkerEvent

_ROUNDING_S = 1
"""Some producers write timestamps in whole seconds."""


def is_fresh(task: TaskRecord, event: WorkerEvent, at: float, time: float) -> bool:
    """Whether the event should change the task's state."""
    if task.worker is None and task.state == "waiting" and not (task.interruptions or task.is_reused):
        return True  # Nothing but the submission is known.
    if _is_of_an_earlier_use(task, event, at):
        return False
    is_old = _is_old_for_its_worker(task, event, at, time)
    if event.attempt is not None and task.attempt is not None and event.attempt != task.attempt:
        if event.attempt > task.attempt:
            # Each use of a name counts its attempts from the beginning.
            return not (is_old and task.is_reused)
        if task.state != "ended":
            return False
    if is_old:
        return False
    if task.state == "ended":
        return _follows_the_end(task, event, at)
    if task.state == "waiting" and task.interruptions and leaves_task_open(event):
        return _follows_the_interruption(task, event, at)
    if isinstance(event, TaskStarted):
        return task.state != "running" or event.worker == task.worker or at >= task.at
    return _ends_the_latest_attempt(task, event, at)


def is_fresh_for_gang(
    task: TaskRecord, gang: GangRecord | None, event: WorkerEvent, at: float, time: float, dedicated: bool
) -> bool:
    """The ledger begins a gang's attempts, so a start counts only if its worker is not `dedicated`."""
    running = task.state == "running"
    if gang is None:
        return not (dedicated or event.worker in task.workers) and is_fresh(task, event, at, time)
    if _is_of_an_earlier_use(task, event, at):
        return False
    if gang.gang.placement.bare:
        return not leaves_task_open(event)
    is_over = event.attempt is not None and event.attempt < (task.attempt or 0) + (not running)
    if event.worker in gang.former or (is_over and bool(gang.former) and event.worker not in task.workers):
        return False
    if isinstance(event, TaskStarted):
        return not (running or dedicated)
    return event.outcome != "evicted" or (running and (event.worker in task.workers or at >= task.at))


def leaves_task_open(event: WorkerEvent) -> bool:
    return isinstance(event, TaskStarted) or event.outcome == "evicted"


def _is_of_an_earlier_use(task: TaskRecord, event: WorkerEvent, at: float) -> bool:
    """Whether the event is about a previous task of the same name."""
    end = task.ordering.previous_end
    return end is not None and (at < end or (at == end and isinstance(event, TaskFinished)))


def may_be_running(task: TaskRecord, start: TaskStarted, at: float, time: float) -> bool:
    """Whether a start that is not fresh may only seem old, because its worker's clock is behind."""
    if _is_old_for_its_worker(task, start, at, time):
        return False
    is_earlier = start.attempt is not None and start.attempt < (task.attempt or 0)
    # A finish that named no worker may have belonged to this start.
    return at > task.at or not (is_earlier or task.anonymous)


def reuses_name(task: TaskRecord, event: TaskSubmitted, at: float, now: Now) -> bool:
    """Whether a submission asks for another run of a task that has ended. A bare hold never runs twice."""
    if task.state != "ended" or is_bare_hold(event):
        return False
    if not task.submitted:
        # The submission of a short task can be read, and even dated, after its end.
        return min(at, now.time) > task.at + CLOCK_SKEW_S
    if (last := task.submitted_at) is None or at <= now.time < last - CLOCK_SKEW_S:
        return at > task.at
    if at < last and not task.is_reused:  # There were two submissions, and the later one was read first.
        return task.at < last <= now.time
    # If the watermark is well past the timestamp, the submitter's clock may be behind.
    return at > last and (at >= task.at or at < now.watermark_of(event.tenant) - CLOCK_SKEW_S)


def _is_old_for_its_worker(task: TaskRecord, event: WorkerEvent, at: float, time: float) -> bool:
    last = task.last_event_from(event.worker)
    if last is None or at <= time < last - CLOCK_SKEW_S:  # The worker's clock was ahead, and was corrected.
        return False
    if _restarts_on_same_worker(task, event):
        return at < last
    if isinstance(event, TaskStarted) or event.worker != task.worker:
        return at <= last
    if task.state == "running" and task.is_reused and task.ordering.dated is not None:
        return at <= last  # The earlier use's end was dated ahead too, so `previous_end` does not tell.
    if task.state == "running":
        return at < last - (0 if task.has_run_before else _ROUNDING_S)
    if task.is_superseded or (task.state == "waiting" and not task.is_reused):
        return at < last
    return at <= last


def _restarts_on_same_worker(task: TaskRecord, event: WorkerEvent) -> bool:
    """Such a start is fresh even with the timestamp of the end, since a worker may retry within a second."""
    is_candidate = task.state == "ended" and isinstance(event, TaskStarted) and event.worker == task.worker
    return is_candidate and not (task.instant or task.is_superseded)


def _follows_the_end(task: TaskRecord, event: WorkerEvent, at: float) -> bool:
    if isinstance(event, TaskFinished) and task.is_superseded:
        return at >= task.at
    if isinstance(event, TaskFinished) and event.outcome == "evicted":
        # The worker of a task that was cancelled, or that ran twice, may report an eviction afterwards.
        return task.attempt is None and (event.attempt or 0) > 1 and at > task.at
    return at >= task.at if _restarts_on_same_worker(task, event) else at > task.at


def _follows_the_interruption(task: TaskRecord, event: WorkerEvent, at: float) -> bool:
    if event.attempt is not None and event.attempt == task.attempt:
        return False
    if isinstance(event, TaskFinished):
        return at > task.at and event.worker not in (None, task.worker)
    # Two workers' clocks may differ, and a missed start would make a busy worker look idle.
    return at > task.at or event.worker != task.worker


def _ends_the_latest_attempt(task: TaskRecord, finish: TaskFinished, at: float) -> bool:
    if finish.worker is not None and finish.worker == task.worker:
        return task.state == "running" or finish.outcome != "evicted"
    is_former = task.last_event_from(finish.worker) is not None
    if task.state != "running":
        return task.worker is None if finish.outcome == "evicted" else not (is_former and at < task.at)
    if finish.outcome == "evicted":
        return finish.worker is None and at >= task.at
    if finish.worker is None:
        is_numbered = finish.attempt is not None and finish.attempt == task.attempt
        return at >= task.at or is_numbered or not task.has_run_before
    return at >= task.at and not is_former
