"""What the services of one process share: the bus, the cluster, and the runtime's settings."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus
from sublet.controllers.framework.cluster import Cluster
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.telemetry.registry import MetricRegistry
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.pacing import SharedReports, StepPacer
from sublet.runtime.term.turns import TURN_EVENTS
from sublet.runtime.topics import Topics


@dataclass(frozen=True, slots=True)
class RuntimeContext:
    bus: Bus
    topics: Topics
    cluster: Cluster | None = None
    """Needed only by the services that watch or call Kubernetes."""
    policy: Policy | PolicyFile | None = None
    """With `None`, the policy is read from the custom resources in the cluster."""
    skip_lost_records: bool = False
    heartbeat_s: float = 2
    """How often an idle leader checks that it still leads, and journals its offsets."""
    clock: Callable[[], float] = time.time
    hand_over_s: float = 2
    """How long a leader that is stopped may take to finish its step."""
    turn_events: int = TURN_EVENTS
    """How much of one tenant's input a step of the ledger takes."""
    registry: MetricRegistry | None = None
    while_leading: Mapping[str, Callable[[Any, Inbox], AbstractContextManager[None]]] = field(
        default_factory=dict
    )
    """By service, a hook that is entered with the controller and its inbox for the length of each term."""
    pacer: StepPacer = field(default_factory=StepPacer)
    reports: SharedReports = field(default_factory=SharedReports)
