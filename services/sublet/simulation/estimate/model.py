"""An estimate's options and results, and the rule by which a number of spare nodes is recommended."""

from dataclasses import dataclass
from operator import le

from sublet.adapters.files.cluster import NodeGroup

MOST_PAST_TIMEOUT = 0.01


@dataclass(frozen=True, slots=True)
class EstimateOptions:
    nodes: NodeGroup
    pod_start_s: float
    timeout_s: float
    target_p95_wait_s: float
    price_per_node_hour: float | None


@dataclass(frozen=True, slots=True)
class Trial:
    """The result of replaying every arrival with one way of keeping nodes warm."""

    spare_nodes: int
    min_nodes: int
    median_wait_s: float
    p95_wait_s: float
    past_timeout: float
    """The fraction of pods that waited longer than the timeout."""
    node_hours: float
    peak_nodes: int


@dataclass(frozen=True, slots=True)
class Estimate:
    options: EstimateOptions
    arrivals: int
    span_s: float
    """The time from the first arrival to the last."""
    trials: list[Trial]
    """The index is the number of spare nodes."""
    minimum_of_one: Trial
    caveats: list[str]

    @property
    def recommended(self) -> Trial:
        """The trial with the fewest spare nodes that meets the target, or else that comes closest."""
        return min(self.trials, key=self._shortfall)

    @property
    def meets_target(self) -> bool:
        return not any(self._shortfall(self.recommended))

    @property
    def minimum_does_as_well(self) -> bool:
        best = self.recommended
        minimum = self.minimum_of_one
        as_quick = all(map(le, self._shortfall(minimum), self._shortfall(best)))
        return best.spare_nodes > 0 and as_quick and minimum.node_hours <= best.node_hours

    def _shortfall(self, trial: Trial) -> tuple[float, float]:
        late_s = trial.p95_wait_s - self.options.target_p95_wait_s
        return max(late_s, 0), max(trial.past_timeout - MOST_PAST_TIMEOUT, 0)
