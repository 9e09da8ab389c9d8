"""The real node keeps to itself, and leaves nothing behind."""

import json
import subprocess
import sys
from pathlib import Path

from loadtest.stack import REPOSITORY
from loadtest.stack.node.isolation import ROOT_ID
from loadtest.stack.node.machine import Machine
from loadtest.stack.node.network import PODS, SERVICES

HOLDS_A_MACHINE = """
import dataclasses, json, time
from loadtest.stack.node.machine import machine
with machine() as it:
    print(json.dumps(dataclasses.asdict(it)), flush=True)
    time.sleep(1000)
"""


def test_its_root_is_unprivileged_and_its_network_has_no_way_out(real_node):
    machine = real_node.machine

    assert machine.run("cat", "/proc/self/uid_map").split()[:2] == ["0", str(ROOT_ID)]
    assert {route["dst"] for route in json.loads(machine.run("ip", "-json", "route"))} == {PODS, SERVICES}
    assert Path("/proc/self/ns/net").readlink() == Path(f"/proc/{machine.pid}/ns/net").readlink()


def test_a_second_machine_runs_beside_it_and_is_removed_when_its_owner_is_killed(real_node):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDS_A_MACHINE], cwd=REPOSITORY, stdout=subprocess.PIPE
    ) as owner:
        try:
            second = Machine(**json.loads(owner.stdout.readline()))
            process = subprocess.Popen(second.inside("sh", "-c", "echo; sleep 1000"), stdout=subprocess.PIPE)
            process.stdout.readline()
            traces = [Path(second.root).parent, *(Path(group).parent for group in second.cgroups)]
            assert all(trace.exists() for trace in traces)
        finally:
            owner.kill()

    process.communicate(timeout=60)
    real_node.plane.api_server.wait_until(lambda: not any(trace.exists() for trace in traces), 60)
    assert real_node.machine.run("echo", "unharmed") == "unharmed\n"
