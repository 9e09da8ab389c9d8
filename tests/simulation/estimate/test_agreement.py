"""`sublet estimate` steps no service, and must still find what `sublet simulate` does with all of them."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from sublet.cli import main

BOOT_S = 300
ARRIVALS = [(0, 1000), (100, 1100), (150, 1200), (170, 1300), (200, 1400), (700, 1500), (5000, 100)]
CLUSTER = """
nodeGroups: [{name: node, max: 20, startup: 5m, emptyFor: 10m, allocatable: {cpu: 2, memory: 8Gi}}]
"""
POLICY = """
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: g}
spec: {capacity: {cpu: 40}, elastic: true}
---
{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: a}, spec: {reserved: {cpu: 40}}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: p}
spec: {tenant: a, targetRef: {name: p}, idleAfter: 0, worker: {requests: {cpu: 1}}}
---
apiVersion: sublet.dev/v1alpha1
kind: Headroom
metadata: {name: h}
spec: {nodes: SPARE, requests: {cpu: 2}}
"""


def simulated(spare_nodes):
    """The tasks come a boot late, so that the spare nodes are warm for the first."""
    tasks = (f"{at},a,{at + BOOT_S},{duration}" for at, duration in ARRIVALS)
    Path("tasks.csv").write_text("\n".join(["id,tenant,submit,duration", *tasks]))
    Path("policy.yaml").write_text(POLICY.replace("SPARE", str(spare_nodes)))
    Path("cluster.yaml").write_text(CLUSTER)
    result = CliRunner().invoke(main, "simulate policy.yaml tasks.csv --cluster cluster.yaml --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["lending"]


@pytest.mark.parametrize("spare_nodes", [0, 1, 2, 3])
def test_it_agrees_with_simulate_under_a_headroom(estimate, spare_nodes):
    table = "\n".join(["arrival,duration", *(f"{at},{duration}" for at, duration in ARRIVALS)])
    trial = json.loads(estimate(table, "--pod", "cpu=1", "--json").stdout)["trials"][spare_nodes]
    run = simulated(spare_nodes)
    nodes, warming_up_hours = run["nodeGroups"]["node"], spare_nodes * BOOT_S / 3600
    assert trial["p95WaitS"] == run["total"]["p95DelayS"]
    assert trial["peakNodes"] == nodes["peakNodes"]
    assert trial["nodeHours"] == pytest.approx(nodes["nodeHours"] - warming_up_hours, abs=1e-5)
