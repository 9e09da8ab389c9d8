"""What a simulation found. The engine fills these in; the table, the JSON and the report read them."""

from dataclasses import dataclass, field

from sublet.adapters.display.charts import TenantTimeline


@dataclass(frozen=True, slots=True)
class Figures:
    tasks: int
    unfinished: int
    mean_delay_s: float | None
    """Delay is finish - submit - duration. `None`, as is the percentile, when no task has finished."""
    p95_delay_s: float | None
    utilisation: float | None
    """Busy cores over a tenant's reserved cores (`None` if it reserves none), or over the whole capacity."""
    evictions: int
    lost_work: float
    """The time that evicted attempts ran, as a fraction of all task time."""
    longest_reserved_wait_s: float
    """The longest that a claimant waited for room that it had reserved."""


@dataclass(frozen=True, slots=True)
class TenantResult(TenantTimeline):
    figures: Figures


@dataclass(frozen=True, slots=True)
class NodeGroupHours:
    name: str
    node_hours: float
    """Each node counts from the moment that it was asked for."""
    peak_nodes: int
    always_on_hours: float
    """What the peak would have cost for the whole run."""


@dataclass(frozen=True, slots=True)
class RunResult:
    start: float
    duration_s: float
    capacity_cores: float
    tenants: list[TenantResult]
    total: Figures
    outcomes: dict[str, int]
    """How many tasks ended in each way."""
    node_groups: list[NodeGroupHours] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Comparison:
    lending: RunResult
    fixed: RunResult
    """The same workload with lending off."""
