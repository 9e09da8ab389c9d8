import json
import shlex
from pathlib import Path

import pytest

from tests import command

POLICY = """\
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: main}
spec: {capacity: {cpu: 8}}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: a}
spec: {reserved: {cpu: 2}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: a}
spec: {tenant: a, targetRef: {name: a}, worker: {requests: {cpu: 1}}}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: b}
spec: {reserved: {cpu: 6}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: b}
spec: {tenant: b, targetRef: {name: b}, worker: {requests: {cpu: 1}}}
"""

# A borrows all of B's cores, and B comes back for them twice.
TASKS = [f"a{n},a,{n},{300 + n * 137 % 900}" for n in range(24)] + [
    f"b{n},b,{250 if n < 4 else 1200},200" for n in range(9)
]


@pytest.fixture
def sublet(tmp_path, monkeypatch):
    """Runs a command line in a folder with policy.yaml and tasks.csv. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    Path("policy.yaml").write_text(POLICY)
    Path("tasks.csv").write_text("\n".join(["id,tenant,submit,duration", *TASKS]))
    return lambda line, status=0: command.sublet(*shlex.split(line), status=status)


@pytest.fixture
def events():
    """Reads CloudEvents, one a line: all of them, or those of one name."""

    def read(text, name=None):
        every = [json.loads(line) for line in text.splitlines()]
        return [each for each in every if name is None or each["type"] == f"dev.sublet.{name}.v1"]

    return read
