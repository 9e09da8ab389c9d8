"""The `data` of every public event. Each event has its own topic, and `envelope` wraps it as a CloudEvent.

Applications write the events in `inbound`, and Sublet writes those in `outbound`. Their docstrings are
published: `make schemas` copies them into the JSON Schemas and the event reference.
"""

from sublet.api.events.base import (
    LARGEST_DATA_BYTES,
    LARGEST_EVENT_BYTES,
    LARGEST_PAYLOAD_BYTES,
    LAST_ATTEMPT,
    Attempt,
    Event,
    TaskEvent,
)
from sublet.api.events.inbound import (
    CLOCK_SKEW_S,
    FROM_APPLICATIONS,
    MOST_BUSY_WORKERS,
    AnyTaskEvent,
    DemandEvent,
    NodeMetric,
    Outcome,
    Placement,
    PodReading,
    PodTerms,
    QueueDepth,
    ReadFailure,
    TaskFinished,
    TaskStarted,
    TaskSubmitted,
    Topology,
    payload_text,
)
from sublet.api.events.outbound import (
    CURED_BY_A_POOL,
    FROM_SUBLET,
    NAME_IN_USE,
    POD_EVICTED,
    REMOVED_AS_IDLE,
    DeadLetter,
    Eviction,
    Explained,
    FinalOutcome,
    HoldChanged,
    Notice,
    ReplicaChange,
    Reservation,
    TaskEnded,
    TaskPlaced,
    TaskRouted,
    WorkerChanged,
    WorkerState,
)

EVENTS = {event.name: event for event in (*FROM_APPLICATIONS, *FROM_SUBLET)}


def event_of_topic(topic: str) -> type[Event]:
    return EVENTS[topic.rpartition(".")[2]]
