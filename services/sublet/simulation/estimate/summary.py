"""An estimate's figures and advice, for a terminal and for programs."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

import orjson
from pydantic.alias_generators import to_camel

from sublet.api.units import format_duration
from sublet.simulation.estimate.advice import MOST_PAST_TIMEOUT, advise
from sublet.simulation.estimate.model import Estimate, EstimateOptions, Trial

_WIDTH = 100
_DAY_S = 86400

NOTE = (
    "A wait lasts from arrival until the pod is ready. Node-hours include booting. "
    "Minimum 1 is a node pool that keeps one node, with no placeholders."
)


class Measure(NamedTuple):
    heading: str
    of: Callable[[Trial], float]
    spelling: str

    def show(self, trial: Trial) -> str:
        return self.spelling.format(self.of(trial))


MEDIAN = Measure("Median wait", lambda trial: trial.median_wait_s, "{:,.0f} s")
P95 = Measure("p95 wait", lambda trial: trial.p95_wait_s, "{:,.0f} s")
PAST_TIMEOUT = Measure("Past timeout", lambda trial: trial.past_timeout, "{:.1%}")
NODE_HOURS = Measure("Node-hours", lambda trial: trial.node_hours, "{:,.1f}")
PEAK = Measure("Peak nodes", lambda trial: trial.peak_nodes, "{:,}")


def measures(terms: EstimateOptions) -> list[Measure]:
    price = terms.price
    cost = [] if price is None else [Measure("Cost", lambda trial: trial.node_hours * price, "{:,.2f}")]
    return [MEDIAN, P95, PAST_TIMEOUT, PEAK, NODE_HOURS, *cost]


def rows(estimate: Estimate) -> list[list[str]]:
    """The headings, each number of spare nodes, and the minimum of 1."""
    columns = measures(estimate.terms)
    named = [(str(trial.spare_nodes), trial) for trial in estimate.trials]
    return [
        ["Spare nodes", *(column.heading for column in columns)],
        *(
            [name, *(column.show(trial) for column in columns)]
            for name, trial in (*named, ("Minimum 1", estimate.minimum_of_one))
        ),
    ]


def scope(estimate: Estimate) -> str:
    span_s, terms = estimate.span_s, estimate.terms
    span = f"{span_s / _DAY_S:,.1f} days" if span_s >= 2 * _DAY_S else format_duration(round(span_s))
    return (
        f"{estimate.arrivals:,} arrival{'s' * (estimate.arrivals != 1)} over {span}. "
        f"A node boots in {format_duration(terms.nodes.startup)}, and goes when it has been empty for "
        f"{format_duration(terms.nodes.empty_for)}. The timeout is {format_duration(terms.timeout_s)}."
    )


def verdict(estimate: Estimate) -> Iterator[str]:
    best, meets_target, minimum_does_as_well = advise(estimate)
    terms, none = estimate.terms, estimate.trials[0]
    lead = f"Recommended: {best.spare_nodes} spare node{'s' * (best.spare_nodes != 1)}"
    target = (
        f"the p95 wait within {format_duration(terms.target_s)} and at most "
        f"{MOST_PAST_TIMEOUT:.0%} of starts past the timeout"
    )
    if meets_target:
        yield f"{lead}, the fewest that keep {target}."
    else:
        capped = best.peak_nodes == terms.nodes.max
        yield (
            f"{lead}, the fewest that come closest. No number up to {len(estimate.trials) - 1} keeps "
            f"{target}. Try a higher {'--max-nodes' if capped else '--up-to'}."
        )
    if best.spare_nodes:
        hours = best.node_hours - none.node_hours
        cost = "" if terms.price is None else f" and {hours * terms.price:+z,.2f} in cost"
        waits = f"from {P95.show(none)} to {P95.show(best)}"
        yield f"The p95 wait goes {waits}, for {hours:+z,.1f} node-hours{cost}."
    if minimum_does_as_well:
        yield "A node pool minimum of 1 would do as well, with no placeholders and no more node-hours."


def as_table(estimate: Estimate) -> str:
    cells = rows(estimate)
    name_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    head, *body = ("  ".join([name.ljust(name_width), *map(str.rjust, row, widths)]) for name, *row in cells)
    rule = "-" * len(head)
    table = "\n".join([head, rule, *body[:-1], rule, body[-1]])
    return "\n\n".join(
        [_wrapped(scope(estimate)), table, _wrapped(NOTE, *estimate.caveats), _wrapped(*verdict(estimate))]
    )


def _wrapped(*sentences: str) -> str:
    return "\n".join(textwrap.fill(each, _WIDTH, break_on_hyphens=False) for each in sentences)


def as_json(estimate: Estimate) -> bytes:
    def figures(trial: Trial) -> dict[str, float | None]:
        price = estimate.terms.price
        cost = None if price is None else round(trial.node_hours * price, 6)
        return {to_camel(name): round(value, 6) for name, value in asdict(trial).items()} | {"cost": cost}

    advice = advise(estimate)
    document = {
        "arrivals": estimate.arrivals,
        "spanS": estimate.span_s,
        "trials": [figures(trial) for trial in estimate.trials],
        "minimumOfOne": figures(estimate.minimum_of_one),
        "recommended": advice.trial.spare_nodes,
        "meetsTarget": advice.meets_target,
        "minimumDoesAsWell": advice.minimum_does_as_well,
        "caveats": estimate.caveats,
    }
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
