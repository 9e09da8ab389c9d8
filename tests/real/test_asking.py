"""`status`, `explain`, `usage` and `record` on a real installation."""

import asyncio
import csv
import json
from asyncio.subprocess import PIPE

from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.servers.sublet import SUBLET


async def test_the_commands_answer_from_a_live_installation_and_when_it_is_down(rig_up, kafka, tmp_path):
    async with rig_up(Layout({"app-a": 2, "app-b": 2}, grace_s=1, processes=[SERVICES])) as rig:
        (a, b), recorder = rig.applications.values(), rig.recorder
        live = f"--kafka={kafka.bootstrap}", f"--topic-prefix={rig.installation.name}"

        async def sublet(*arguments):
            process = await asyncio.create_subprocess_exec(*SUBLET, *arguments, stdout=PIPE, stderr=PIPE)
            output, errors = await process.communicate()
            assert process.returncode == 0, errors
            return output.decode()

        async def first_watched():
            process = await asyncio.create_subprocess_exec(
                *SUBLET, "status", "--watch", "--json", *live, stdout=PIPE
            )
            try:
                return json.loads(await process.stdout.readline())
            finally:
                process.terminate()
                assert await process.wait() == 0

        a.submit(4)
        await rig.until_busy({"app-a": 4})
        await rig.until_all_is_read()
        b.submit(1)
        await rig.until_busy({"app-a": 3, "app-b": 1})
        await rig.until("the eviction is recorded", lambda: recorder.events["eviction"])
        await rig.until_all_is_read()
        [victim] = recorder.events["eviction"][0]["data"]["tasks"]

        watched, story, usage, _ = await asyncio.gather(
            first_watched(),
            sublet("explain", victim, "--tenant=app-a", *live),
            sublet("usage", "--csv", *live),
            sublet("record", str(tmp_path / "events.jsonl"), *live),
        )
        rig.installation.processes["scaler"].kill()
        answers = await asyncio.gather(
            sublet("status", "--json", *live),
            sublet("status", "--json", f"--events={tmp_path / 'events.jsonl'}"),
        )
        unanswered, recorded = map(json.loads, answers)

    assert [(t["held"], t["borrowed"]) for t in watched["tenants"]] == [(3, 1), (1, 0)]
    assert (watched["pools"][0]["share"], watched["unknown"]) == (3, [])
    for status in (watched, unanswered, recorded):
        assert [(p["workers"], p["busy"], p["waiting"]) for p in status["pools"]] == [(3, 3, 1), (1, 1, 0)]
    assert "With no report from the scaler, the pools' shares are unknown." in unanswered["unknown"]
    assert "It was evicted by app-b (Reclaim)" in story
    assert "The pool has 3 workers, wants 4, and its share is 3." in story
    of_a, of_b = csv.DictReader(usage.splitlines())
    assert float(of_a["borrowed"]) == float(of_b["lent"]) > 0
    assert float(of_a["lost"]) > 0
