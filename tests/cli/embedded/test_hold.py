import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from loadtest.stack.servers.sublet import SUBLET
from sublet.cli import main
from tests.cli.embedded.policies import POLICY, changed_policy
from tests.client.processes import is_gone


@contextmanager
def holding(laptop, script="sleep 600 & echo $SUBLET_HOLD $$ $!; wait"):
    command = [*SUBLET, "hold", f"--gateway={laptop.url}", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as caller:
        try:
            yield caller
        finally:
            caller.kill()


def listed(laptop):
    return [json.loads(line) for line in laptop.sublet("hold", "--list", "--json").stdout.splitlines()]


def test_a_command_runs_once_the_tasks_on_its_node_have_ended(laptop_with, tmp_path):
    laptop, started, gate = laptop_with(), tmp_path / "started", tmp_path / "gate"
    laptop.sublet("submit", f"touch {started}; until [ -e {gate} ]; do sleep 0.05; done; rm {started}")
    laptop.until(started.exists)

    with holding(laptop, f"[ -e {started} ] || echo $SUBLET_HOSTS; exit 7") as caller:
        assert any("to drain" in line for line in caller.stderr)
        _, row = laptop.sublet("hold", "--list").stdout.splitlines()
        gate.touch()

        assert row.split()[1:3] == ["draining", caller.stdout.read().strip()]
        assert caller.wait() == 7

    assert listed(laptop) == []
    assert laptop.sublet("submit", "--wait", "true").exit_code == 0


def test_a_signal_ends_a_wait_or_goes_to_the_command(laptop_with):
    laptop = laptop_with()
    with holding(laptop, "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done") as first:
        first.stdout.readline()
        with holding(laptop) as second:
            assert "waits" in second.stderr.readline()
            second.terminate()
            assert (second.wait(), second.stdout.read()) == (128 + signal.SIGTERM, "")
        first.terminate()
        assert (first.wait(), listed(laptop)) == (9, [])


def test_breaking_a_hold_ends_its_command(laptop_with):
    laptop = laptop_with()
    with holding(laptop) as caller:
        name, *pids = caller.stdout.readline().split()
        assert laptop.sublet("hold", "--break", name).stdout == f"default/{name} cancelled\n"
        assert (caller.wait(), "The hold was lost" in caller.stderr.read()) == (1, True)
        laptop.until(lambda: all(map(is_gone, pids)))


def test_a_caller_that_is_killed_leaves_no_command_and_no_hold(laptop_with, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBLET_TENANT", "alice")
    laptop = laptop_with(changed_policy(tmp_path, "queue: sublet", "queue: sublet, lease: 5s"))
    with holding(laptop) as caller:
        _, *pids = caller.stdout.readline().split()
        caller.kill()

    laptop.until(lambda: all(map(is_gone, pids)))
    assert (laptop.sublet("submit", "--wait", "true").exit_code, listed(laptop)) == (0, [])


def test_each_worker_of_a_task_knows_its_index_and_the_hosts(laptop_with, tmp_path):
    laptop = laptop_with(f"--policy={POLICY}")
    script = f"echo $SUBLET_HOSTS >{tmp_path}/worker-$SUBLET_INDEX"
    flags = (
        "--tenant=alice",
        "--count=2",
        "--exclusive",
        "--topology=SingleHost",
        "--select=node.name != ''",
    )

    assert laptop.sublet("submit", "--wait", *flags, script).exit_code == 0

    first, second = ((tmp_path / f"worker-{index}").read_text().strip().split(",") for index in range(2))
    assert first == second == [first[0]] * 2


def test_what_goes_wrong_is_said_plainly(laptop_with):
    laptop = laptop_with()
    for flags, status, words in [
        (["--select=node."], 1, "select"),
        (["--count=2"], 1, "2 "),
        (["--topology=Ring"], 2, "placement.topology"),
        (["--tenant=nobody"], 1, "UnknownTenant"),
        (["--select=node.name == 'elsewhere'", "--wait=0.5"], 1, "not granted within 0.5 s"),
        (["--timeout=0.5"], 1, "The hold was lost"),
    ]:
        result = laptop.sublet("hold", *flags, "--", "sleep", "600")
        assert (result.exit_code, words in result.stderr.splitlines()[-1]) == (status, True), result.stderr
        assert "Traceback" not in result.stderr
    assert listed(laptop) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name the command"),
        (["--", "no-such-program"], "no such program"),
        (["--list", "--", "true"], "no command"),
        (["--list", "--break=h"], "not together"),
        (["--json", "--", "true"], "goes with --list"),
    ],
)
def test_a_call_that_cannot_work_is_refused(arguments, words):
    result = CliRunner().invoke(main, ["hold", *arguments])
    assert (result.exit_code, words in result.output) == (2, True)
