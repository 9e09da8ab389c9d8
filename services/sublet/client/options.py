"""The keyword arguments that describe a task, a hold, and the connection to the gateway."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

from sublet.api.events import Topology


class _NodeOptions(TypedDict, total=False):
    select: str
    """A CEL expression over `node`."""
    count: int
    topology: Topology
    drain_timeout: float | str


class PlacementOptions(_NodeOptions, total=False):
    """The fields of a task's `placement`."""

    exclusive: bool


class HoldOptions(_NodeOptions, total=False):
    pool: str | Sequence[str]
    """The pools whose nodes may be held. The default is all the tenant's pools."""
    token: str
    priority: int
    timeout: float | str
    """The longest that the nodes are held."""


class TaskOptions(TypedDict, total=False):
    """The fields of `task-submitted`, beside the tenant."""

    task: str
    """Its name. The default is a random one."""
    payload: Any
    pool: str | Sequence[str]
    job: str
    kind: str
    key: str
    priority: int
    requests: Mapping[str, float | str]
    token: str
    placement: PlacementOptions
    max_attempts: int
    timeout: float | str


class Access(TypedDict, total=False):
    gateway: str | None
    """The gateway's URL. The default is `SUBLET_GATEWAY`, else that of `sublet run --embedded`."""
    token_file: str | PathLike[str] | None
    """The default is `SUBLET_TOKEN_FILE`, else inside a pod its service account's token."""
    ca_file: str | PathLike[str] | None
    """Who may sign the gateway's certificate. The default is `SUBLET_CA_FILE`, else the system's list,
    and inside a pod the CA that the gateway publishes."""
    patience: float
    """For how many seconds a call is repeated while the gateway is away or too busy. The default is 30."""
