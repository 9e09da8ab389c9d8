"""A worker as a container runs it: as PID 1 of its own namespace, with no writable temporary folder."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from loadtest.stack.waiting import until
from sublet.controllers.framework.messages.requests import RenewLease
from tests.namespaces import UNSHARE, needs_namespaces
from tests.repository import ROOT

CONTAINER = (*UNSHARE, "--pid", "--mount-proc", "--kill-child")
READ_ONLY = """
for folder in $FOLDERS; do
  [ ! -d $folder ] || { mount --bind $folder $folder && mount -o remount,bind,ro $folder; } || exit 99
done
exec "$@"
"""
TEMPORARY_FOLDERS = "/tmp /var/tmp /usr/tmp"
COMMAND = (sys.executable, "-m", "sublet.cli", "worker", "--", "sh")
LIBRARY = (
    sys.executable,
    "-c",
    "from sublet.client import Worker; from tests.client.chores import shell; Worker(shell).run()",
)

pytestmark = needs_namespaces
either_worker = pytest.mark.parametrize("worker", [COMMAND, LIBRARY], ids=["command", "library"])


@asynccontextmanager
async def contained(system, command, read_only=TEMPORARY_FOLDERS):
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "FOLDERS": read_only,
        "SUBLET_GATEWAY": system.url,
        "SUBLET_TOKEN_FILE": str(system.access("a/a-1")["token_file"]),
    }
    process = await asyncio.create_subprocess_exec(
        *CONTAINER,
        "sh",
        "-c",
        READ_ONLY,
        "sh",
        *command,
        env=environment,
        cwd="/proc",
        stderr=subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


def children_of(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for thread in threads for child in (thread / "children").read_text().split()]


async def result_of(system, script):
    task = await system.client.submit("a", payload=script, max_attempts=1)
    ended = await system.client.wait("a", task.task, timeout=60)
    assert ended.outcome == "succeeded", ended
    return ended.result


@either_worker
async def test_it_runs_tasks_and_reaps_what_they_leave_behind(system, worker):
    async with contained(system, worker):
        orphan = await result_of(system, "! touch /tmp/file 2>&- || exit 1; sleep 600 >&- 2>&- & echo $!")
        # A zombie keeps its entry in /proc.
        await result_of(system, f"while [ -e /proc/{int(orphan)} ]; do sleep 0.01; done")


async def test_it_reaps_a_daemon_that_has_left_its_tasks_process_group(system):
    async with contained(system, COMMAND):
        daemon = await result_of(system, "setsid sh -c 'sleep 600 >&- 2>&- & echo $!'")
        await result_of(system, f"kill {int(daemon)}; while [ -e /proc/{int(daemon)} ]; do sleep 0.01; done")


async def test_sigterm_reaches_the_running_task_as_a_notice(system):
    script = 'until [ -e "$SUBLET_NOTICE_FILE" ]; do sleep 0.01; done; echo warned'
    async with contained(system, COMMAND) as container:
        await system.client.submit("a", task="t", payload=script)
        await until(lambda: system.asked(RenewLease))
        os.kill(*children_of(container.pid), signal.SIGTERM)
        assert await container.wait() == 0
    assert (await system.client.status("a", "t")).result == "warned\n"


async def test_with_nowhere_to_write_it_says_what_to_mount(system):
    async with contained(system, COMMAND, read_only=f"{TEMPORARY_FOLDERS} /dev/shm") as container:
        complaint = (await container.stderr.read()).decode()
        assert await container.wait() == 1
    assert "Mount an emptyDir at /tmp" in complaint
    assert "Traceback" not in complaint
