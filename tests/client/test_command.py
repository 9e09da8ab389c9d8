import asyncio
import os
import sys
from datetime import UTC, datetime

import pytest

from loadtest.stack.waiting import until
from sublet.api.gateway import Lease
from sublet.client.execution.command import TAIL_BYTES, CommandAttempt
from sublet.client.execution.watchdog import ProcessWatchdog
from tests.client.processes import is_gone


@pytest.fixture
def run_of(tmp_path):
    def run_of(*command, payload=None):
        lease = Lease(task="t/1", tenant="a", pool="p", attempt=2, lease=30, payload=payload)
        return CommandAttempt(command, lease, watchdog, tmp_path)

    with ProcessWatchdog() as watchdog:
        yield run_of


@pytest.mark.parametrize(
    ("payload", "given"), [("$(id) 'é'\n", "$(id) 'é'\n"), ({"a": [1]}, '{"a":[1]}'), (0, "0"), (None, "")]
)
async def test_the_payload_arrives_untouched(run_of, payload, given):
    ending = await run_of("cat", payload=payload).run()
    assert (ending.outcome, ending.result) == ("succeeded", given)


async def test_the_task_is_in_the_environment(run_of):
    run = run_of("printenv", "SUBLET_TASK", "SUBLET_TENANT", "SUBLET_POOL", "SUBLET_ATTEMPT")
    assert (await run.run()).result.split() == ["t/1", "a", "p", "2"]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [("exit 3", "failed"), ("exit 75", "failed"), ("kill $$", "failed"), ("kill -9 $$", "oom")],
)
async def test_how_it_ends_is_the_outcome(run_of, script, outcome):
    ending = await run_of("sh", payload=f"echo why >&2; {script}").run()
    assert (ending.outcome, ending.result) == (outcome, "why\n")


async def test_a_command_that_cannot_start_fails_its_task(run_of, tmp_path):
    assert "could not be started" in (await run_of(str(tmp_path / "missing")).run()).message


async def test_the_result_is_the_tail_and_the_peak_is_measured(run_of):
    script = "import sys; sys.stdout.buffer.write(b'\\xe2\\x82\\xac' * 10**6 + b'end'); b'x' * 2**29"
    ending = await run_of(sys.executable, "-c", script).run()
    kept = "€" * ((TAIL_BYTES - 3) // 3) + "end"
    assert ending.result == f"[The first 2,991,813 bytes of output are left out.]\n{kept}"
    assert ending.peak_memory > 2**29


async def test_output_that_is_not_utf8_says_so_and_loses_no_byte(run_of):
    ending = await run_of("printf", r"r\351sum\351").run()
    assert ending.result.splitlines() == [
        r"[The output is not UTF-8. Each invalid byte is written as \xNN.]",
        r"r\xe9sum\xe9",
    ]


async def test_under_notice_it_reads_the_deadline_and_can_hand_its_task_back(run_of, tmp_path):
    script = f'until cp "$SUBLET_NOTICE_FILE" {tmp_path}/seen; do sleep 0.01; done; exit {os.EX_TEMPFAIL}'
    run = run_of("sh", payload=script)
    performing = asyncio.create_task(run.run())
    run.set_deadline(datetime(2030, 1, 2, tzinfo=UTC))
    assert (await performing).outcome == "evicted"
    assert (tmp_path / "seen").read_text().startswith("2030-01-02T00:00:00")


async def test_what_it_leaves_behind_is_ended(run_of):
    ending = await run_of("sh", payload="sleep 600 & echo $!").run()
    assert await until(lambda: is_gone(int(ending.result)))


async def test_stopping_it_ends_its_group_even_if_that_ignores_sigterm(run_of, tmp_path):
    mark = tmp_path / "pid"
    performing = asyncio.create_task(
        run_of("sh", payload=f"trap '' TERM; sleep 600 & echo $! >{mark}; wait").run()
    )
    pid = int(await until(lambda: mark.exists() and mark.read_text()))
    performing.cancel()
    await asyncio.wait([performing])
    assert await until(lambda: is_gone(pid))
