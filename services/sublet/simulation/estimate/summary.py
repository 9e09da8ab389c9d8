"""Prints an estimate's figures and advice as a table or as JSON. The HTML report shows the same text."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from sublet.adapters.display.tables import table
from sublet.adapters.display.text import counted, duration, wrapped
from sublet.api.units import format_duration
from sublet.simulation.estimate.model import MOST_PAST_TIMEOUT, Estimate, EstimateOptions, Trial
from sublet.simulation.results.summary import json_document, json_numbers

_DAY_S = 86400

NOTE = (
    "A wait lasts from arrival until the pod is ready. Node-hours include booting. "
    "Minimum 1 is a node pool that keeps one node, with no placeholders."
)


class Measure(NamedTuple):
    heading: str
    of: Callable[[Trial], float]
    pattern: str

    def show(self, trial: Trial) -> str:
        return self.pattern.format(self.of(trial))


MEDIAN = Measure("Median wait", lambda trial: trial.median_wait_s, "{:,.0f} s")
P95 = Measure("p95 wait", lambda trial: trial.p95_wait_s, "{:,.0f} s")
PAST_TIMEOUT = Measure("Past timeout", lambda trial: trial.past_timeout, "{:.1%}")
NODE_HOURS = Measure("Node-hours", lambda trial: trial.node_hours, "{:,.1f}")
PEAK = Measure("Peak nodes", lambda trial: trial.peak_nodes, "{:,}")


def measures(options: EstimateOptions) -> list[Measure]:
    price = options.price_per_node_hour
    cost = [] if price is None else [Measure("Cost", lambda trial: trial.node_hours * price, "{:,.2f}")]
    return [MEDIAN, P95, PAST_TIMEOUT, PEAK, NODE_HOURS, *cost]


def rows(estimate: Estimate) -> list[list[str]]:
    """Return the headings, a row for each number of spare nodes, and a row for the minimum of 1."""
    columns = measures(estimate.options)
    named = {str(each.spare_nodes): each for each in estimate.trials} | {"Minimum 1": estimate.minimum_of_one}
    body = [[name, *(column.show(trial) for column in columns)] for name, trial in named.items()]
    return [["Spare nodes", *(column.heading for column in columns)], *body]


def scope(estimate: Estimate) -> str:
    span_s = estimate.span_s
    options = estimate.options
    span = f"{span_s / _DAY_S:,.1f} days" if span_s >= 2 * _DAY_S else duration(span_s)
    return (
        f"{counted(estimate.arrivals, 'arrival')} over {span}. "
        f"A node boots in {format_duration(options.nodes.startup)}, and goes when it has been empty for "
        f"{format_duration(options.nodes.empty_for)}. The timeout is {format_duration(options.timeout_s)}."
    )


def advice(estimate: Estimate) -> Iterator[str]:
    best = estimate.recommended
    none = estimate.trials[0]
    options = estimate.options
    price = estimate.options.price_per_node_hour
    lead = f"Recommended: {counted(best.spare_nodes, 'spare node')}"
    target = (
        f"the p95 wait within {format_duration(options.target_p95_wait_s)} and at most "
        f"{MOST_PAST_TIMEOUT:.0%} of starts past the timeout"
    )
    if estimate.meets_target:
        yield f"{lead}, the fewest that keep {target}."
    else:
        capped = best.peak_nodes == options.nodes.max
        yield (
            f"{lead}, the fewest that come closest. No number up to {len(estimate.trials) - 1} keeps "
            f"{target}. Try a higher {'--max-nodes' if capped else '--up-to'}."
        )
    if best.spare_nodes:
        hours = best.node_hours - none.node_hours
        cost = "" if price is None else f" and {hours * price:+z,.2f} in cost"
        waits = f"from {P95.show(none)} to {P95.show(best)}"
        yield f"The p95 wait goes {waits}, for {hours:+z,.1f} node-hours{cost}."
    if estimate.minimum_does_as_well:
        yield "A node pool minimum of 1 would do as well, with no placeholders and no more node-hours."


def as_table(estimate: Estimate) -> str:
    headings, *trials, minimum = rows(estimate)
    figures = table(headings, trials, [minimum], ruled=True, align="<".ljust(len(headings), ">"))
    notes = wrapped(NOTE, *estimate.caveats)
    return "\n\n".join([wrapped(scope(estimate)), figures, notes, wrapped(*advice(estimate))])


def as_json(estimate: Estimate) -> bytes:
    def figures(trial: Trial) -> dict[str, float | None]:
        price = estimate.options.price_per_node_hour
        return json_numbers(asdict(trial) | {"cost": None if price is None else trial.node_hours * price})

    document = {
        "arrivals": estimate.arrivals,
        "spanS": estimate.span_s,
        "trials": [figures(trial) for trial in estimate.trials],
        "minimumOfOne": figures(estimate.minimum_of_one),
        "recommended": estimate.recommended.spare_nodes,
        "meetsTarget": estimate.meets_target,
        "minimumDoesAsWell": estimate.minimum_does_as_well,
        "caveats": estimate.caveats,
    }
    return json_document(document)
