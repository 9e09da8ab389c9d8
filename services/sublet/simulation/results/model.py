"""The results of a simulation. `collector` fills them in, and `summary` and `report` present them."""

from dataclasses import dataclass, field

from sublet.accounting.tree import TreePosition
from sublet.adapters.display.charts import TenantTimeline


@dataclass(frozen=True, slots=True)
class Figures:
    tasks: int
    unfinished: int
    mean_delay_s: float | None
    """Delay is finish - submit - duration. The mean and the percentile are `None` if no task finished."""
    p95_delay_s: float | None
    utilisation: float | None
    """Busy cores over a tenant's reserved cores (`None` if it reserves none), or over the whole capacity."""
    evictions: int
    lost_work: float
    """The time that evicted attempts ran, as a fraction of all task time."""
    longest_reserved_wait_s: float
    """The longest that a tenant waited for capacity that it had reserved."""


@dataclass(frozen=True, slots=True)
class FlavorFigures:
    """One tenant's use of a resource that counts by flavor, in all or in one flavor, over the whole run."""

    peak: float
    reserved_hours: float
    used_hours: float
    borrowed_hours: float


@dataclass(frozen=True, slots=True)
class TenantResult(TenantTimeline):
    """A department's result covers its whole subtree."""

    figures: Figures
    position: TreePosition = field(default_factory=TreePosition)
    flavors: dict[str, FlavorFigures] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NodeGroupHours:
    name: str
    node_hours: float
    """Each node counts from the moment when it was requested."""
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

    @property
    def has_departments(self) -> bool:
        return any(tenant.position.is_department for tenant in self.tenants)


@dataclass(frozen=True, slots=True)
class Comparison:
    lending: RunResult
    fixed: RunResult
    """The same workload with lending off."""
