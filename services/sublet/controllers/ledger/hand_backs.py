"""The tasks that workers have lately handed back, although Sublet had not asked for their room.

The kubelet sends SIGTERM to a worker that passes its storage limit, and a task may obey it by handing itself
back before the pod shows why. Unless that is counted as a failure afterwards, the task runs again for ever.
"""

REMEMBER_FOR_S = 60
"""The kubelet kills such a worker within seconds. The rest is for the news to reach the ledger."""


class HandBacks:
    def __init__(self) -> None:
        self._by_worker: dict[str, dict[str, float]] = {}

    def add(self, worker: str, task: str, time: float) -> None:
        self._by_worker[worker] = self.take(worker, time) | {task: time}

    def take(self, worker: str, time: float) -> dict[str, float]:
        """Forget the worker, and return its recent tasks with when each was handed back."""
        tasks = self._by_worker.pop(worker, {})
        return {task: at for task, at in tasks.items() if time - at <= REMEMBER_FOR_S}
