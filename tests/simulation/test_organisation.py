"""A department and two flavors, through a whole simulation and the commands that read its events."""

import csv
import json

import pytest

from tests.command import sublet
from tests.organisation import A100, T4, policy_text

CLUSTER = """nodeGroups:
  - {name: fast, min: 1, max: 1, allocatable: {cpu: 8, nvidia.com/gpu: 2}, labels: {gpu: a100}}
  - {name: slow, min: 1, max: 1, allocatable: {cpu: 8, nvidia.com/gpu: 4}, labels: {gpu: t4}}
"""


@pytest.mark.parametrize("flags", [[], ["--cluster=cluster.yaml"]])
def test_a_team_takes_back_its_departments_gpus(tmp_path, monkeypatch, flags):
    """Ads borrows every GPU. Then speech wants two t4s: its own, and the one that only lab reserves."""
    monkeypatch.chdir(tmp_path)
    rows = [f"a{n},ads,0,3000,gpu" for n in range(6)] + [f"s{n},speech,600,600,gpu" for n in range(2)]
    (tmp_path / "tasks.csv").write_text("\n".join(["id,tenant,submit,duration,pool", *rows]))
    (tmp_path / "policy.yaml").write_text(policy_text())
    (tmp_path / "cluster.yaml").write_text(CLUSTER)

    runs = json.loads(
        sublet("simulate", "policy.yaml", "tasks.csv", "--json", "--events=e.jsonl", *flags).stdout
    )

    on, off = runs["lending"], runs["fixed"]
    assert [on["tenants"]["ads"]["flavors"][each]["peak"] for each in (A100, T4)] == [2, 4]
    assert (on["total"]["evictions"], on["total"]["unfinished"]) == (2, 0)
    assert 180 < on["tenants"]["lab"]["longestReservedWaitS"] <= 195
    # With lending off, ads keeps to its own two t4s, and speech still has the one of its department.
    assert [off["tenants"]["ads"]["flavors"][each]["peak"] for each in (A100, T4)] == [0, 2]
    assert off["tenants"]["speech"]["flavors"][T4]["peak"] == 2
    assert (off["total"]["evictions"], off["total"]["longestReservedWaitS"]) == (0, 5)
    history = "--events=e.jsonl", "--policy=policy.yaml"
    assert "speech for lab" in sublet("status", "--at=2026-01-01T00:11", *history).stdout
    usage = csv.DictReader(sublet("usage", "--csv", *history).stdout.splitlines())
    hours = {(row["tenant"], row["resource"]): row for row in usage}
    for name in (A100, T4):
        borrowed = on["tenants"]["ads"]["flavors"][name]["borrowedHours"]
        assert float(hours["lab", name]["lent"]) == pytest.approx(borrowed, abs=1e-5)
