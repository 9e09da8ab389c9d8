import json
import os
import signal
import socket

import pytest
from click.testing import CliRunner

from loadtest.stack.waiting import wait_until
from sublet.cli import main
from tests.cli.embedded.policies import POLICY, changed_policy
from tests.client.processes import is_gone


def pids_of_a_long_task(laptop, mark, *flags):
    """Of its worker, its shell and its child. Later attempts end at once."""
    script = f'[ "$SUBLET_ATTEMPT" != 1 ] || {{ sleep 600 & echo $PPID $$ $! >{mark}; wait; }}'
    laptop.sublet("submit", "--task=long", *flags, script)
    laptop.until(mark.read_text)
    return [int(pid) for pid in mark.read_text().split()]


def test_two_tenants_borrow_and_get_the_outcomes_of_a_hundred_commands(laptop_with, tmp_path):
    laptop, gate = laptop_with(f"--policy={POLICY}"), tmp_path / "gate"
    rows = "task,payload\n" + "".join(
        f"{n},until [ -e {gate} ]; do sleep 0.05; done; echo $SUBLET_TENANT $(({n} * 2))\n" for n in range(50)
    )

    names = laptop.submit_from_pipe(rows, "--tenant=alice", "--file=-").stdout.split()
    laptop.until(lambda: "Workers: alice 4 (borrows 2 cpu), bob 0" in laptop.log)
    laptop.submit_from_pipe(rows, "--tenant=bob", "--file=-")
    laptop.until(lambda: "Workers: alice 2, bob 2" in laptop.log)
    gate.touch()

    for tenant in ("alice", "bob"):
        waited = laptop.sublet("wait", f"--tenant={tenant}", *names)
        assert (waited.exit_code, waited.stderr) == (0, "50 succeeded.\n")
        assert set(waited.stdout.splitlines()) == {
            f"{tenant}/{n} succeeded: {tenant} {n * 2}" for n in range(50)
        }
    assert "keeps nothing over a restart" in laptop.log


def test_what_goes_wrong_is_said_plainly(laptop_with, tmp_path):
    laptop = laptop_with()
    (tasks := tmp_path / "tasks.csv").write_text("task,cpu\nsound,1\nunsound,lots\n")
    for arguments, status, words in [
        (["submit", "x" * 70_000], 2, "the limit is 65,536"),
        (["submit", "--pool=nowhere"], 1, "no Pool named nowhere"),
        (["submit", "--cpu=999"], 1, "999 cpu"),
        (["submit", "--json-payload", "{"], 2, "not JSON"),
        (["submit", "--wait", "--max-attempts=1", "echo oh; exit 3"], 1, "status 3.): oh"),
        (["submit", "--wait", "--max-attempts=1", "--timeout=0.5", "sleep 600"], 1, "failed"),
        (["submit", "--file", tasks], 2, "tasks.csv:3: requests.cpu"),
        (["wait", "sound"], 1, "UnknownTask"),
    ]:
        result = laptop.sublet(*arguments)
        [line] = (result.stdout + result.stderr).splitlines()
        assert (result.exit_code, words in line) == (status, True), line


def test_cancelling_a_job_ends_its_processes(laptop_with, tmp_path):
    laptop = laptop_with()
    _, *command = pids_of_a_long_task(laptop, tmp_path / "pids", "--job=j")
    assert laptop.sublet("cancel", "--job=j").stdout == "Cancelled 1 task.\n"
    laptop.until(lambda: all(map(is_gone, command)))


def test_a_worker_that_is_killed_loses_no_task_and_leaves_no_process(laptop_with, tmp_path):
    laptop = laptop_with()
    worker, *command = pids_of_a_long_task(laptop, tmp_path / "pids")
    os.kill(worker, signal.SIGKILL)
    status = json.loads(laptop.sublet("wait", "--json", "long").stdout)
    assert (status["outcome"], status["attempt"]) == ("succeeded", 2)
    laptop.until(lambda: all(map(is_gone, command)))


@pytest.mark.parametrize(("how", "status"), [("stop", 0), ("kill", -signal.SIGKILL)])
def test_no_process_outlives_the_run(laptop_with, tmp_path, how, status):
    laptop = laptop_with()
    pids = pids_of_a_long_task(laptop, tmp_path / "pids")
    getattr(laptop.server, how)()
    wait_until(lambda: all(map(is_gone, pids)))
    assert (laptop.server.exit_status, "Traceback" in laptop.log) == (status, False)


def test_a_template_pool_runs_each_task_in_a_process_of_its_own(laptop_with, tmp_path):
    laptop = laptop_with(changed_policy(tmp_path, "targetRef: {kind: Deployment,", "templateRef: {"))
    result = laptop.submit_from_pipe(
        "payload" + "\necho $PPID" * 3, "--tenant=bob", "--wait", "--json", "-f-"
    )
    workers = {int(json.loads(line)["result"]) for line in result.stdout.splitlines()}
    assert (result.returncode, len(workers)) == (0, 3)
    laptop.until(lambda: all(map(is_gone, workers)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name the command"),
        (["--", "no-such-program"], "no such program"),
        (["--listen=laptop.invalid:1", "--", "sh"], "loopback only"),
        (["--listen=8470", "--", "sh"], "HOST:PORT"),
        (["--kafka=broker.invalid:1", "--", "sh"], "does not go with"),
        (["--memory-limit=512", "--", "sh"], "Add a unit"),
        (["--memory-limit=512m", "--", "sh"], "Write M or Mi"),
        (["--memory-limit=0", "--", "sh"], "no room for tasks"),
    ],
)
def test_a_run_that_cannot_work_is_refused(arguments, words):
    result = CliRunner().invoke(main, ["run", "--embedded", *arguments])
    assert (result.exit_code, words in result.output) == (2, True)


def test_a_tenant_with_its_own_queue_is_refused(tmp_path):
    policy = changed_policy(tmp_path, "queue: sublet", "queue: external")
    result = CliRunner().invoke(main, ["run", "--embedded", policy, "--", "sh"])
    assert (result.exit_code, "spec.queue: must be sublet" in result.output) == (2, True)


def test_a_port_that_is_taken_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"--listen=127.0.0.1:{taken.getsockname()[1]}"
        result = CliRunner().invoke(main, ["run", "--embedded", listen, "--", "sh"])
    [line] = result.output.splitlines()
    assert (result.exit_code, "in use" in line) == (1, True)


def test_another_command_under_a_remembered_name_is_refused_and_a_repeat_is_not(laptop_with):
    laptop = laptop_with()
    first, other, repeat = (
        laptop.sublet("submit", "--task=report", "--wait", f"echo {month}")
        for month in ("May", "June", "May")
    )
    assert (first.exit_code, first.stdout) == (0, "default/report succeeded: May\n")
    assert (repeat.exit_code, repeat.stdout) == (0, first.stdout)
    assert other.exit_code == 1
    assert "refused (NameInUse: Task report was not submitted: a different task" in other.stdout


def test_a_forgotten_tenant_is_refused_with_the_option_to_give(laptop_with):
    laptop = laptop_with(f"--policy={POLICY}")

    for words in (["submit", "true"], ["hold", "--list"]):
        result = laptop.sublet(*words)
        assert result.exit_code == 1
        assert "There is no Tenant named default. Choose the tenant with --tenant." in result.stderr
