"""Which number of spare nodes to recommend."""

from typing import NamedTuple

from sublet.simulation.estimate.model import Estimate, Trial

MOST_PAST_TIMEOUT = 0.01


class Advice(NamedTuple):
    trial: Trial
    meets_target: bool
    minimum_does_as_well: bool


def advise(estimate: Estimate) -> Advice:
    """The fewest spare nodes that meet the target, or else the fewest that come closest."""

    def shortfall(trial: Trial) -> tuple[float, float]:
        return (
            max(trial.p95_wait_s - estimate.terms.target_s, 0),
            max(trial.past_timeout - MOST_PAST_TIMEOUT, 0),
        )

    best, minimum = min(estimate.trials, key=shortfall), estimate.minimum_of_one
    as_quick = all(own <= other for own, other in zip(shortfall(minimum), shortfall(best), strict=True))
    as_well = best.spare_nodes > 0 and as_quick and minimum.node_hours <= best.node_hours
    return Advice(best, not any(shortfall(best)), as_well)
