"""Sublet's Python client: submit tasks, wait for them, and run them as a worker.

Only the names that are exported here are public. `asynchronous` has the calls and `synchronous` wraps them.
Both reach the gateway through `connection`. `worker` runs tasks with the machinery in `execution/`.
"""

from sublet.api.gateway import HoldStatus, TaskStatus
from sublet.client.asynchronous import AsyncClient
from sublet.client.errors import HoldLostError, RefusedError, SubletError, UnavailableError
from sublet.client.holds import Hold
from sublet.client.options import HoldOptions, PlacementOptions, TaskOptions
from sublet.client.synchronous import Client
from sublet.client.task import HandBack, Task
from sublet.client.worker import Worker

__all__ = [
    "AsyncClient",
    "Client",
    "HandBack",
    "Hold",
    "HoldLostError",
    "HoldOptions",
    "HoldStatus",
    "PlacementOptions",
    "RefusedError",
    "SubletError",
    "Task",
    "TaskOptions",
    "TaskStatus",
    "UnavailableError",
    "Worker",
]
