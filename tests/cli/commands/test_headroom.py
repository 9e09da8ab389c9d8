"""Headrooms in `sublet validate` and `sublet simulate`."""

import json
from pathlib import Path

import pytest

from sublet.api.units import parse_time
from tests.cli.conftest import POLICY

CLUSTER = "nodeGroups: [{name: user, max: 4, startup: 5m, allocatable: {cpu: 4}, labels: {pool: user}}]"


def headroom(spec):
    return f"apiVersion: sublet.dev/v1alpha1\nkind: Headroom\nmetadata: {{name: spare}}\nspec: {{{spec}}}\n"


@pytest.fixture
def simulate(sublet):
    def run(spec, cluster=CLUSTER, flags="--cluster cluster.yaml"):
        elastic = POLICY.replace("{capacity:", "{elastic: true, capacity:")
        Path("policy.yaml").write_text(f"{elastic}---\n{headroom(spec)}")
        Path("cluster.yaml").write_text(cluster)
        Path("tasks.csv").write_text("id,tenant,submit,duration\nt,a,1000,60")
        return sublet(f"simulate policy.yaml tasks.csv {flags} --json --events log.jsonl")

    return run


def test_a_policy_of_only_headrooms_is_valid(sublet):
    Path("policy.yaml").write_text(headroom("nodeSelector: {pool: user}"))
    assert sublet("validate policy.yaml").output == "Valid: 1 headroom.\n"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("nodes: -1", "spec.nodes"),
        ("node: 1", 'Did you mean "nodes"?'),
        ("requests: {cpu: 0}", "requests are all zero"),
        ("requests: {pods: 2}", "a placeholder is one pod"),
        ("tolerations: [{value: x}]", "needs a key"),
        ("tolerations: [{operator: Exists, value: x}]", "takes no value"),
        ("schedule: [{cron: soon, duration: 1h, nodes: 1}]", "five fields"),
    ],
)
def test_a_mistake_is_named(sublet, spec, cause):
    Path("policy.yaml").write_text(headroom(spec))
    said = sublet("validate policy.yaml", status=2).stderr
    assert "policy.yaml:4: Headroom spare" in said
    assert cause in said


@pytest.mark.parametrize(("nodes", "wait_s"), [(0, 305), (1, 5)])
def test_a_spare_node_saves_the_boot(simulate, events, nodes, wait_s):
    simulate(f"nodes: {nodes}, requests: {{cpu: 4}}")
    log = Path("log.jsonl").read_text()
    submitted, started = (
        parse_time(events(log, name)[0]["time"]) for name in ("task-submitted", "task-started")
    )
    assert started - submitted == wait_s


@pytest.mark.parametrize("minutes", [2, 4, 60])
def test_a_schedule_does_not_keep_the_run_going(simulate, minutes):
    window = f"{{cron: '0-59/{minutes} * * * *', duration: 1m, nodes: 4}}"
    cluster = CLUSTER.replace("max: 4", "max: 4, emptyFor: 3m")
    result = simulate(f"nodes: 0, requests: {{cpu: 4}}, schedule: [{window}]", cluster)
    assert json.loads(result.stdout)["lending"]["nodeGroups"]["user"]["nodeHours"] < 4


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("nodeSelector: {pool: usr}", "The nodeSelector pool=usr matches no node"),
        ("requests: {cpu: 5}", "Its requests (cpu 5) fit no selected node"),
    ],
)
def test_what_keeps_nodes_from_being_warm_is_printed(simulate, spec, cause):
    assert f"Headroom spare: {cause}" in simulate(spec).stderr


def test_without_a_cluster_it_says_that_headrooms_are_left_out(simulate):
    assert simulate("", flags="").stderr == (
        "policy.yaml: Without --cluster no node boots, so its Headrooms are left out.\n"
    )
