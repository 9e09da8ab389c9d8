import json
import shutil
from functools import reduce
from operator import getitem

import pytest
from click.testing import CliRunner

from schemas.generate.baseline import breaking_changes, main
from schemas.generate.json_schemas import schema_files
from tests.repository import ROOT

BASELINE = ROOT / "schemas/baseline"
TODAY = schema_files()
GONE = object()

SUBMITTED, FINISHED = "events/task-submitted.v1.json", "events/task-finished.v1.json"
NOTICE, CHANGE = "events/notice.v1.json", "events/replica-change.v1.json"
GRID, TENANT = "policy/grid.json", "policy/tenant.json"
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
COUNT = WHOLE | {"minimum": 0, "exclusiveMaximum": 2**63}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A baseline of today's schemas."""
    directory = tmp_path_factory.mktemp("baseline")
    assert CliRunner().invoke(main, [str(directory)]).exit_code == 0
    return directory


def changed(file, changes):
    """Today's schemas, with other values at some paths of one. A function is given the value that was."""
    schema = json.loads(TODAY[file])
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdecimal() else key for key in path.split("/"))
        parent = reduce(getitem, parents, schema)
        if value is GONE:
            del parent[last]
        else:
            parent[last] = value(parent[last]) if callable(value) else value
    return TODAY | {file: json.dumps(schema)}


def adding(item):
    return lambda items: [*items, item]


def without(item):
    return lambda items: [each for each in items if each != item]


def test_no_older_event_or_policy_is_broken():
    assert (BASELINE / SUBMITTED).exists()
    assert breaking_changes(BASELINE, TODAY) == []


@pytest.mark.parametrize(
    ("file", "changes", "complaint"),
    [
        (SUBMITTED, {"properties/job": GONE}, "job: is gone"),
        (SUBMITTED, {"required": adding("job")}, "job: is now required"),
        (SUBMITTED, {"properties/owner": TEXT, "required": adding("owner")}, "owner: is now required"),
        (SUBMITTED, {"properties/priority/type": "string"}, "priority: may no longer be integer"),
        (SUBMITTED, {"properties/pool/anyOf/1": GONE}, "pool: may no longer be array"),
        (SUBMITTED, {"properties/pool/anyOf/1/items/maxLength": 9}, "pool[]: maxLength was 253, and is 9"),
        (SUBMITTED, {"properties/pool/anyOf/1/maxItems": 9}, "pool: maxItems was not set, and is 9"),
        (SUBMITTED, {"properties/priority/minimum": 0}, "priority: minimum was -2147483648, and is 0"),
        (SUBMITTED, {"properties/maxAttempts/default": 5}, "maxAttempts: default was 3, and is 5"),
        (SUBMITTED, {"properties/task/pattern": "^t"}, 'task: pattern was not set, and is "^t"'),
        (SUBMITTED, {"properties/task/enum": ["t"]}, 'task: enum was not set, and is ["t"]'),
        (SUBMITTED, {"properties/priority/multipleOf": 2}, "priority: multipleOf was not set, and is 2"),
        (SUBMITTED, {"additionalProperties": False}, "additionalProperties was not set, and is false"),
        (SUBMITTED, {"$defs/JsonValue": TEXT}, "payload: may no longer be anything"),
        (SUBMITTED, {"$defs/Placement/properties/bare": GONE}, "placement.bare: is gone"),
        (SUBMITTED, {"properties/requests/additionalProperties": TEXT}, "requests.*: may no longer be"),
        (FINISHED, {"properties/outcome/enum": without("oom")}, "outcome: enum was"),
        (GRID, {"$defs/GridSpec/properties/grace/default": 60}, "spec.grace: default was 180, and is 60"),
        (GRID, {"properties/spec/default/grace": 60}, "spec: default was"),
        (GRID, {"properties/apiVersion/const": "sublet.dev/v1"}, "apiVersion: const was"),
        (TENANT, {"$defs/TenantSpec/properties/weight/type": "integer"}, "spec.weight: may no longer be"),
        (TENANT, {"$defs/Window/required": adding("timeZone")}, "spec.schedule[].timeZone: is now required"),
        (NOTICE, {"properties/claimant": GONE}, "claimant: is gone"),
        (NOTICE, {"required": without("deadline")}, "deadline: may now be left out"),
        (NOTICE, {"properties/deadline/format": GONE}, 'deadline: format was "date-time", and is not set'),
        (NOTICE, {"properties/state/enum": adding("extended")}, "state: enum was"),
        (NOTICE, {"properties/worker/maxLength": 999}, "worker: maxLength was 253, and is 999"),
        (CHANGE, {"properties/replicas/type": "number"}, "replicas: may now be number"),
        (CHANGE, {"properties/replicas": {"anyOf": [COUNT, {"type": "null"}]}}, "replicas: may now be null"),
        (CHANGE, {"properties/remove/items": WHOLE}, "remove[]: may now be integer"),
    ],
)
def test_a_break_is_refused_and_named(baseline, file, changes, complaint):
    assert breaking_changes(baseline, changed(file, changes))[0].startswith(f"{file}: {complaint}")


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (SUBMITTED, {"properties/owner": TEXT}),
        (SUBMITTED, {"required": without("tenant"), "properties/tenant/default": "default"}),
        (SUBMITTED, {"properties/priority/type": "number", "properties/priority/minimum": GONE}),
        (SUBMITTED, {"properties/task/description": "Reworded.", "properties/task/maxLength": 999}),
        (FINISHED, {"properties/outcome/enum": adding("lost")}),
        (GRID, {"$defs/GridSpec/properties/zone": TEXT, "properties/spec/default/zone": "a"}),
        (NOTICE, {"properties/node": TEXT, "required": adding("node")}),
        (NOTICE, {"properties/state/enum": without("withdrawn"), "properties/worker/maxLength": 63}),
    ],
)
def test_a_change_that_harms_nobody_is_let_through(baseline, file, changes):
    assert breaking_changes(baseline, changed(file, changes)) == []


def test_an_event_may_be_added_but_not_removed(baseline):
    files = TODAY | {"events/notice.v2.json": TODAY[NOTICE]}
    assert breaking_changes(baseline, files) == []
    del files[NOTICE]
    assert breaking_changes(baseline, files) == [f"{NOTICE}: is gone"]


def test_the_baseline_takes_additions_but_no_break(baseline, tmp_path):
    shutil.copytree(baseline, tmp_path, dirs_exist_ok=True)
    file = tmp_path / SUBMITTED

    file.write_text(changed(SUBMITTED, {"properties/job": GONE})[SUBMITTED])
    assert CliRunner().invoke(main, [str(tmp_path)]).exit_code == 0
    assert json.loads(file.read_text()) == json.loads(TODAY[SUBMITTED])

    file.write_text(older := changed(SUBMITTED, {"properties/owner": TEXT})[SUBMITTED])
    result = CliRunner().invoke(main, [str(tmp_path)])
    assert (result.exit_code, file.read_text()) == (1, older)
    assert f"{SUBMITTED}: owner: is gone" in result.output
