"""A service is killed in the middle of a grace window, and started again."""

import time
from functools import partial

import pytest

from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.topics import seconds

VICTIMS = ("preemptor", "scaler", "ledger")
GRACE_S = 20
"""A group takes 6 s to give up on a dead member."""
CRASH_AFTER_S = 6


async def crash_in_mid_grace(rig_up, victim):
    others = [service for service in SERVICES if service != victim]
    # Naming the ledger runs an intake too.
    processes = [[victim], [service for service in others if service != "intake"]]
    async with rig_up(Layout({"app-a": 2, "app-b": 2}, GRACE_S, processes=processes)) as rig:
        a, b = rig.applications.values()
        a.submit(8)
        await rig.until_busy({"app-a": 4})
        await rig.until_all_is_read()
        b.submit(1)
        await rig.until("a notice is served", lambda: rig.recorder.notices("served"))
        served_at = seconds(rig.recorder.notices("served")[0]["time"])
        await rig.until("the grace is well under way", lambda: time.time() > served_at + CRASH_AFTER_S)

        rig.installation.processes[victim].restart()
        restarted_at = time.time()

        await rig.until_busy({"app-a": 3, "app-b": 1})
        await rig.until("the eviction is recorded", lambda: rig.recorder.events["eviction"])
        await rig.until_all_is_read()
        return rig.recorder, restarted_at


@pytest.fixture(scope="module")
def crashes(rig_up, side_by_side):
    return side_by_side(partial(crash_in_mid_grace, rig_up), VICTIMS)


@pytest.mark.parametrize("victim", VICTIMS)
def test_the_eviction_carries_out_the_first_notice_once(crashes, victim):
    recorder, restarted_at = crashes[victim].result()

    [notice], [eviction] = recorder.events["notice"], recorder.events["eviction"]
    assert eviction["data"]["worker"] == notice["data"]["worker"]
    assert len(eviction["data"]["tasks"]) == 1
    assert recorder.ended() == {eviction["data"]["uid"]}
    assert recorder.most_bound == 4
    # A grace that had begun again could not end before the last of these.
    deadline = seconds(notice["data"]["deadline"])
    assert restarted_at < deadline <= seconds(eviction["time"]) < restarted_at + GRACE_S
