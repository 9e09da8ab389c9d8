"""The two-tier example, run as its page says."""

import json

import pytest

from tests.command import sublet
from tests.repository import ROOT

EXAMPLE = ROOT / "k8s/examples/two-tier"


def simulate(*options):
    files = EXAMPLE / "policy.yaml", EXAMPLE / "workload.csv", f"--cluster={EXAMPLE / 'cluster.yaml'}"
    return sublet("simulate", *files, *options).stdout


def test_the_big_tier_costs_a_fraction_of_keeping_it_on():
    run = json.loads(simulate("--json"))["lending"]
    small, big = run["nodeGroups"]["small"], run["nodeGroups"]["big"]
    assert run["outcomes"] == {"succeeded": 102}
    assert small["nodeHours"] == pytest.approx(small["alwaysOnHours"])
    assert big["peakNodes"] == 2
    assert 3.5 < big["nodeHours"] < big["alwaysOnHours"] / 10


def test_the_table_and_the_page_show_the_node_hours_that_the_docs_quote(tmp_path):
    table = simulate(f"--report={tmp_path / 'report.html'}")
    [row] = [line for line in table.splitlines() if line.startswith("big")]
    assert row in (EXAMPLE.parents[2] / "docs/how-to/run-big-tasks-as-jobs.md").read_text()
    assert "".join(f"<td>{cell}</td>" for cell in row.split()[1:]) in (tmp_path / "report.html").read_text()
