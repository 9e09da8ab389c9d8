"""Whatever a file holds, it is read, or refused with its name and a cause."""

import gzip
import json
import re
from functools import partial

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from sublet.adapters.files.arrivals import read_arrivals
from sublet.adapters.files.cluster import read_cluster
from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.events import read_events
from sublet.adapters.files.policy import read_policy
from sublet.adapters.files.tasks import read_tasks
from sublet.adapters.files.workload import read_workload
from tests.fuzz.inputs import EXAMPLES, altered, fuzz, mangled
from tests.scenario import policy, tenant

PIECES = re.compile(r"[\w.]+|\s+|.")
POLICY = """\
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: main}
spec: {capacity: {cpu: 8}, grace: "3m"}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: a}
spec:
  lendLimit: &some {cpu: 4}
  reserved: {<<: *some, memory: 1Gi}
  schedule: [{cron: 0 8 * * 1-5, duration: 8h, reserved: {cpu: 2}}]
"""
OBJECTS = {"kind": "List", "items": list(yaml.safe_load_all((EXAMPLES / "policy.yaml").read_text()))}
TASK = {"id": "t", "tenant": "a", "cpu": 1, "pool": ["a"], "requests": {"cpu": 1}, "placement": {"count": 2}}
TIMED_TASK = TASK | {"submit": 0, "duration": 5, "memory": "1Gi"}
HUB_LOG = """\
[I 2026-03-02 08:00:40.100 JupyterHub base:1] User ann took 40.1 seconds to start
[I 2026-03-02 09:00:00.000 JupyterHub proxy:2] Removing user ann from proxy (/user/ann/)
"""

workload = partial(read_workload, policy=policy(tenant("a")))
arrivals = partial(read_arrivals, requests={"cpu": 1})
tasks = partial(read_tasks, defaults={})
VALID = {
    "policy": (read_policy, POLICY),
    "cluster": (read_cluster, "nodeGroups:\n- {name: big, max: 4, startup: 4m, allocatable: {cpu: 16}}\n"),
    "workload-csv": (workload, "id,tenant,submit,duration,cpu,memory\nt,a,0,60,1,1Gi\nu,a,5,1.5,2,\n"),
    "workload-dates": (workload, "sep=;\nid;tenant;submit;duration\nt;a;31.01.2026 08:00;1:30:00\n"),
    "workload-jsonl": (workload, json.dumps(TIMED_TASK)),
    "workload-swf": (workload, "; Log\n1 0 5 60 2 -1 1024 2 -1 -1 1 3 4 5 -1 -1 -1 -1\n"),
    "events": (read_events, json.dumps(json.loads((EXAMPLES / "task-submitted.json").read_bytes()))),
    "arrivals-csv": (arrivals, "arrival,duration,cpu,memory\n0,45m,500m,2Gi\n20,5400,2,8Gi\n"),
    "hub-log": (arrivals, HUB_LOG),
    "tasks-csv": (tasks, "task,tenant,priority,timeout,count,payload\nt,a,1,5m,2,echo\n"),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Return what a reader makes of this content, or `None` if it refuses with a proper error."""
    path = tmp_path_factory.mktemp("fuzz") / "input"

    def outcome(read, content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            return read(path)
        except BadInputError as error:
            assert str(error).startswith(str(path))
            assert all(0 < len(problem.message.encode()) < 2000 for problem in error.problems)
            return None

    return outcome


@pytest.mark.parametrize("kind", VALID)
def test_what_is_mangled_was_valid(outcome, kind):
    assert outcome(*VALID[kind])


@pytest.mark.parametrize("kind", VALID)
@fuzz
@given(data=st.data())
def test_a_mangled_file(outcome, kind, data):
    read, text = VALID[kind]
    outcome(read, data.draw(mangled(text, PIECES)))


@fuzz
@given(st.sampled_from([b"", b"\xff\xfe", b"\x1f\x8b", gzip.compress(b"a: 1")[:12]]), st.binary())
def test_noise(outcome, start, rest):
    for read in (read_policy, workload, read_events, arrivals, tasks):
        outcome(read, start + rest)


@fuzz
@given(altered(TIMED_TASK), altered(TASK))
def test_json_lines_with_any_values(outcome, timed, plain):
    outcome(workload, json.dumps(timed))
    outcome(tasks, json.dumps(plain))


@fuzz
@given(altered(OBJECTS).map(json.dumps) | mangled(POLICY, PIECES))
@example(r'a: "\U99999999"')
@example(r'a: "\U00110000"')
@example(f"%YAML {'9' * 5000}.1\n---\na: 1")
@example("a: *" + "b" * 5000)
@example(POLICY.replace("grace:", r'nodeSelector: {a: "\ud800"}, grace:'))
@example(POLICY.replace("grace:", r'nodeSelector: {"\ud83d\ude00": a}, grace:'))
def test_a_policy_reads_back(outcome, text):
    if read := outcome(read_policy, text):
        assert type(read).model_validate_json(read.model_dump_json()).model_dump() == read.model_dump()
