"""What an estimate is given, and what it finds."""

from dataclasses import dataclass

from sublet.adapters.files.cluster import NodeGroup


@dataclass(frozen=True, slots=True)
class EstimateOptions:
    nodes: NodeGroup
    pod_start_s: float
    timeout_s: float
    target_s: float
    """The p95 wait that is good enough."""
    price: float | None
    """Of one node-hour."""


@dataclass(frozen=True, slots=True)
class Trial:
    """All the arrivals, played with one way of keeping nodes warm."""

    spare_nodes: int
    min_nodes: int
    median_wait_s: float
    p95_wait_s: float
    past_timeout: float
    """A share of the starts."""
    node_hours: float
    peak_nodes: int


@dataclass(frozen=True, slots=True)
class Estimate:
    terms: EstimateOptions
    arrivals: int
    span_s: float
    """From the first arrival to the last."""
    trials: list[Trial]
    """By their number of spare nodes, from 0."""
    minimum_of_one: Trial
    caveats: list[str]
