"""What the services of one process run in."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus
from sublet.controllers.framework.cluster import Cluster
from sublet.runtime.actuator_link import ActuatorLink
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.telemetry.board import Board
from sublet.runtime.topics import Topics


@dataclass(frozen=True, slots=True)
class Setting:
    bus: Bus
    topics: Topics
    cluster: Cluster | None = None
    """For the observer and the actuator."""
    policy: Policy | PolicyFile | None = None
    """For the observer, which hands it to the others. Without one, it is in the cluster's sights."""
    skip_lost_records: bool = False
    beat_s: float = 2
    """How often a leader proves that it still is one, and says how far it has read."""
    clock: Callable[[], float] = time.time
    hand_over_s: float = 2
    """How long a leader that is stopped may take to finish its step."""
    board: Board | None = None
    """Where leaders show their metrics, if anyone can read them."""
    failsafe: ActuatorLink | None = None
    """For the actuator, where a failsafe runs beside it."""
