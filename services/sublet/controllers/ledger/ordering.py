"""Which of an application's events are newer than what is known of a task.

Events may repeat, come in any order, or never come, and each producer has its own clock. Attempt numbers
decide first. Then come the dates of one worker, which share a clock, and only then those of different
producers. `at` is always the event's own date, and `time` the ledger's.
"""

from sublet.api.events import CLOCK_SKEW_S, TaskFinished, TaskStarted
from sublet.controllers.framework.controller import Now
from sublet.controllers.ledger.task import Task, is_not_an_end

_ROUNDING_S = 1
"""Some producers date their events in whole seconds."""


def is_news(task: Task, event: TaskStarted | TaskFinished, at: float, time: float) -> bool:
    if task.worker is None and task.state == "waiting" and not (task.interruptions or task.is_reused):
        return True  # Nothing but its submission is known.
    if is_of_an_earlier_use(task, event, at):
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
    if task.state == "waiting" and task.interruptions and is_not_an_end(event):
        return _is_of_a_later_attempt(task, event, at)
    if isinstance(event, TaskStarted):
        return task.state != "running" or event.worker == task.worker or at >= task.at
    return _ends_the_latest_attempt(task, event, at)


def is_of_an_earlier_use(task: Task, event: TaskStarted | TaskFinished, at: float) -> bool:
    if (end := task.history.previous_end) is None:
        return False
    return at < end or (at == end and isinstance(event, TaskFinished))


def may_be_running(task: Task, start: TaskStarted, at: float, time: float) -> bool:
    """Whether a start that is no news may only seem old, because its worker's clock is behind."""
    if _is_old_for_its_worker(task, start, at, time):
        return False
    is_earlier = start.attempt is not None and start.attempt < (task.attempt or 0)
    # A finish that named no worker may have been this one's.
    return at > task.at or not (is_earlier or task.anonymous)


def is_submitted_again(task: Task, at: float, now: Now) -> bool:
    """Whether a submission of a task that has ended asks for another run."""
    if not task.submitted:
        # The submission of a short task can be read, and even dated, after its end.
        return min(at, now.time) > task.at + CLOCK_SKEW_S
    if (last := task.submitted_at) is None or at <= now.time < last - CLOCK_SKEW_S:
        return at > task.at
    if at < last and not task.is_reused:  # So there were two, and the later one was read first.
        return task.at < last <= now.time
    # If all was read until well after its date, its submitter's clock may be behind.
    return at > last and (at >= task.at or at < now.watermark - CLOCK_SKEW_S)


def _is_old_for_its_worker(task: Task, event: TaskStarted | TaskFinished, at: float, time: float) -> bool:
    last = task.last_date_from(event.worker)
    if last is None or at <= time < last - CLOCK_SKEW_S:  # Its clock was ahead, and has been set right.
        return False
    if isinstance(event, TaskStarted) and event.worker == task.worker and _ended_after_its_start(task):
        return at < last
    if isinstance(event, TaskStarted) or event.worker != task.worker:
        return at <= last
    if task.state == "running" and task.is_reused and task.history.dated is not None:
        return at <= last  # The end of the earlier use was dated ahead too, so `previous_end` does not tell.
    if task.state == "running":
        return at < last - (0 if task.has_run_before else _ROUNDING_S)
    if task.is_superseded or (task.state == "waiting" and not task.is_reused):
        return at < last
    return at <= last


def _ended_after_its_start(task: Task) -> bool:
    """Then a start with the very date of the end is no repeat, as when a worker retries within the second."""
    return task.state == "ended" and not (task.instant or task.is_superseded)


def _follows_the_end(task: Task, event: TaskStarted | TaskFinished, at: float) -> bool:
    if isinstance(event, TaskFinished) and task.is_superseded:
        return at >= task.at
    if isinstance(event, TaskFinished) and event.outcome == "evicted":
        # The worker of a task that was cancelled, or that ran twice, may say this afterwards.
        return task.attempt is None and (event.attempt or 0) > 1 and at > task.at
    if isinstance(event, TaskStarted) and event.worker == task.worker and _ended_after_its_start(task):
        return at >= task.at
    return at > task.at


def _is_of_a_later_attempt(task: Task, event: TaskStarted | TaskFinished, at: float) -> bool:
    """Than the one that was interrupted."""
    if event.attempt is not None and event.attempt == task.attempt:
        return False
    if isinstance(event, TaskFinished):
        return at > task.at and event.worker not in (None, task.worker)
    # Two workers' clocks may differ, and to miss a start would make a busy worker look idle.
    return at > task.at or event.worker != task.worker


def _ends_the_latest_attempt(task: Task, finish: TaskFinished, at: float) -> bool:
    if finish.worker is not None and finish.worker == task.worker:
        return task.state == "running" or finish.outcome != "evicted"
    is_former = task.last_date_from(finish.worker) is not None
    if task.state != "running":
        return task.worker is None if finish.outcome == "evicted" else not (is_former and at < task.at)
    if finish.outcome == "evicted":
        return finish.worker is None and at >= task.at
    if finish.worker is None:
        is_numbered = finish.attempt is not None and finish.attempt == task.attempt
        return at >= task.at or is_numbered or not task.has_run_before
    return at >= task.at and not is_former
