"""Which of an application's events count for a task with a placement, whose workers each write their own."""

from sublet.api.events import TaskFinished, TaskStarted
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.ledger.gangs.register import Entry
from sublet.controllers.ledger.ordering import is_news, is_of_an_earlier_use
from sublet.controllers.ledger.task import Task


def concerns_gang(
    event: TaskStarted | TaskFinished,
    at: float,
    time: float,
    task: Task,
    entry: Entry | None,
    worker_pod: WorkerPod | None,
) -> bool:
    """A start counts only where the application has run the task as an ordinary one."""
    running, dedicated = task.state == "running", worker_pod is not None and worker_pod.allocation is not None
    if entry is None:
        return not (dedicated or event.worker in task.workers) and is_news(task, event, at, time)
    if is_of_an_earlier_use(task, event, at):
        return False
    if entry.gang.placement.bare:
        return isinstance(event, TaskFinished) and event.outcome != "evicted"
    is_over = event.attempt is not None and event.attempt < (task.attempt or 0) + (not running)
    if event.worker in entry.former or (is_over and bool(entry.former) and event.worker not in task.workers):
        return False
    if isinstance(event, TaskStarted):
        return not (running or dedicated)
    return event.outcome != "evicted" or (running and (event.worker in task.workers or at >= task.at))
