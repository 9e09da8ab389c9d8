"""Says which of a pool's own settings decide its size, for its status and for its replica changes."""

from sublet.api.policy import PoolWindow
from sublet.controllers.scaler.cache.model import PoolInfo


def is_capped(pool: PoolInfo) -> bool:
    """Whether the pool's tasks would justify more workers than its queue can keep busy."""
    most = pool.demand.max_workers
    return most is not None and pool.demand.open_tasks > most * pool.spec.tasks_for_a_worker


def describe_window(window: PoolWindow) -> str:
    if window.cron is None:
        return f"the window from {window.from_} until {window.until} of its schedule"
    return f'the window "{window.cron}" of its schedule'


def sizing_notes(pool: PoolInfo) -> str:
    """Sentences to append to a message, each after a space. A pool with none of these settings has none."""
    spec, notes = pool.spec, ""
    if spec.tasks_per_worker is not None:
        notes += f" Its tasksPerWorker is {spec.tasks_per_worker}."
    if is_capped(pool):
        notes += f" Its queue can keep only {pool.demand.max_workers} busy."
    if window := pool.window:
        most = "" if spec.max_replicas is None else f" and its maximum is {spec.max_replicas}"
        notes += f" Its minimum is {spec.min_replicas}{most} in {describe_window(window)}."
    return notes
