"""Exit status 2, with the file, the line and the field."""

import json
from pathlib import Path

import pytest

EVENT = {"specversion": "1.0", "type": "dev.sublet.task-submitted.v1", "time": "2030-01-01T00:00:00Z"}


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new, 1))


@pytest.fixture(autouse=True)
def log(sublet):
    Path("log").write_text(json.dumps(EVENT | {"data": {"task": "t", "tenant": "a"}}) + "\n")


@pytest.mark.parametrize("command", ["validate {}", "simulate {} tasks.csv", "replay {} log"])
@pytest.mark.parametrize(
    ("old", "new", "line", "field"),
    [
        ("reserved", "reserverd", 9, 'Did you mean "reserved"?'),
        ("cpu: 2", "cpu: -2", 9, "spec.reserved.cpu"),
        ("cpu: 2", "cpu: .nan", 9, "spec.reserved.cpu"),
        ("cpu: 6", "cpu: 7", 19, "spec.reserved.cpu"),
        ("tenant: b", "tenant: c", 24, "spec.tenant"),
    ],
)
def test_a_wrong_policy_is_refused_by_every_command(sublet, command, old, new, line, field):
    edit("policy.yaml", old, new)
    result = sublet(command.format("policy.yaml"), status=2)
    assert result.stderr.startswith(f"policy.yaml:{line}: ")
    assert field in result.stderr
    assert result.stdout == ""


def test_policy_files_are_valid_together_or_not_at_all(sublet):
    grid, _, rest = Path("policy.yaml").read_text().partition("---\n")
    Path("grid.yaml").write_text(grid)
    Path("rest.yaml").write_text(rest)
    assert sublet("validate grid.yaml rest.yaml").stdout == "Valid: 1 grid, 2 tenants, 2 pools.\n"
    assert "there is no Grid" in sublet("validate rest.yaml", status=2).stderr


def test_a_pool_needs_its_requests_only_where_there_is_no_pod_template(sublet):
    edit("policy.yaml", ", worker: {requests: {cpu: 1}}", "")
    sublet("validate policy.yaml")
    message = sublet("simulate policy.yaml tasks.csv", status=2).stderr
    assert message.startswith("policy.yaml:14: Pool a: spec.worker.requests")


@pytest.mark.parametrize(
    ("row", "field"), [("t,c,0,1", "tenant"), ("t,a,0,NaN", "duration"), ("t,a,0,-1", "duration")]
)
def test_a_wrong_workload_is_refused_before_anything_is_written(sublet, row, field):
    Path("tasks.csv").write_text(f"id,tenant,submit,duration\nfine,a,0,1\n{row}\n")
    message = sublet("simulate policy.yaml tasks.csv --events new", status=2).stderr
    assert message.startswith("tasks.csv:3: ")
    assert field in message
    assert not Path("new").exists()


def test_a_wrong_event_is_refused(sublet):
    Path("log").write_text(Path("log").read_text() + json.dumps(EVENT | {"data": {"task": "t"}}))
    assert sublet("replay policy.yaml log", status=2).stderr.startswith("log:2: tenant")


def test_a_wrong_cluster_file_is_refused(sublet):
    Path("nodes.yaml").write_text("nodeGroups:\n  - {name: n, max: many, allocatable: {cpu: 1}}")
    message = sublet("simulate policy.yaml tasks.csv --cluster nodes.yaml", status=2).stderr
    assert message.startswith("nodes.yaml:2: nodeGroups[0].max")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("validate absent.yaml", "absent.yaml: No such file"),
        ("simulate tasks.csv policy.yaml", "tasks.csv:1: "),
        ("simulate policy.yaml tasks.csv --start tomorrow", "--start"),
        ("simulate policy.yaml tasks.csv --pod-start -1", "--pod-start"),
        ("simulate policy.yaml tasks.csv --report absent/page.html", "absent/page.html: Cannot be written"),
        ("simulate policy.yaml tasks.csv --events same --report same", "need a file each"),
        ("replay policy.yaml log --until 2029-01-01", "before the first event, which is at 2030-01-01"),
        ("demo --save tasks.csv/story", "Cannot be written"),
    ],
)
def test_a_wrong_argument_is_named(sublet, line, message):
    assert message in sublet(line, status=2).stderr


@pytest.mark.parametrize("option", ["--events", "--report"])
def test_an_input_is_never_overwritten(sublet, option):
    before = Path("tasks.csv").read_text()
    sublet(f"simulate policy.yaml tasks.csv {option} tasks.csv", status=2)
    assert Path("tasks.csv").read_text() == before
