"""A real day of the LHC Computing Grid: 19,206 tasks of six tenants on 1,000 cores."""

import os
from pathlib import Path

import pytest

from sublet.adapters.files.policy import read_policy
from sublet.adapters.files.workload import read_workload
from sublet.simulation.simulate import SimulationOptions, simulate

TRACES = Path(os.environ.get("SUBLET_TRACES", ""))


@pytest.mark.skipif(not TRACES.name, reason="Set SUBLET_TRACES to a folder with lcg-2005.csv and .yaml.")
def test_lending_shortens_a_real_days_delays_and_costs_little():
    policy = read_policy(TRACES / "lcg-2005.yaml")
    run, _ = simulate(policy, read_workload(TRACES / "lcg-2005.csv", policy), SimulationOptions())
    assert run.outcomes == {"succeeded": 19_206}
    assert run.total.mean_delay_s <= 9000
    assert run.total.lost_work <= 0.004
    assert run.total.longest_reserved_wait_s <= 195
