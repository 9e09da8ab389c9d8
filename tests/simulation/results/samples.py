"""Sample results, written by hand so that no simulation has to run."""

import random
from dataclasses import replace

from sublet.simulation.results.model import Comparison, Figures, RunResult, TenantResult

FIGURES = Figures(
    tasks=1200,
    unfinished=0,
    mean_delay_s=8956.4,
    p95_delay_s=20100,
    utilisation=1.125,
    evictions=60,
    lost_work=0.0048,
    longest_reserved_wait_s=185,
)


def tenant(name, reserved=10, cores=(), notices=(), evictions=(), **figures):
    steps = reserved if isinstance(reserved, list) else [(0, reserved)]
    return TenantResult(name, steps, list(cores), list(notices), list(evictions), replace(FIGURES, **figures))


def comparison(*tenants, duration_s=1800, outcomes=None, **total):
    lending = RunResult(
        1767225600, duration_s, 1000, list(tenants), replace(FIGURES, **total), outcomes or {}
    )
    slower = replace(FIGURES, mean_delay_s=15759, utilisation=0.8, evictions=0, lost_work=0)
    fixed = replace(
        lending, tenants=[replace(each, figures=slower) for each in tenants], total=slower, outcomes={}
    )
    return Comparison(lending, fixed)


def story():
    return comparison(
        tenant("app-a", 500, [(5, 500), (305, 600), (780, 525), (1600, 0)], [(600, 75)], [(780, 60)]),
        tenant("app-b", 200, [(5, 200), (300, 0), (785, 150), (1400, 0)]),
        tenant("app-c", 300, [(5, 300), (305, 400), (780, 325), (1700, 0)], [(600, 75)], [(780, 55)]),
    )


def random_walk(name, steps):
    """A tenant whose cores wander around its reservation for a day."""
    dice = random.Random(name)
    reserved = cores = dice.choice([4, 50, 400])
    history = []
    for step in range(steps):
        cores = min(max(cores + dice.gauss(0, 5 * reserved / steps**0.5), 0), 2.5 * reserved)
        history.append((step * 86400 / steps, round(cores)))
    notices = [(time_s, 2) for time_s, cores in history[::7] if cores > 1.6 * reserved]
    return tenant(name, reserved, history, notices, notices[::9])
