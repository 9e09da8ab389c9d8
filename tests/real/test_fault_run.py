"""A short run of `python -m loadtest.faults.crashes`, on one broker, with all services in one process."""

from loadtest.faults.crashes.schedule import BROKER, TOPIC, Fault
from loadtest.faults.crashes.trial import try_faults
from loadtest.stack.rigs.installation import SERVICES

FAULTS = [
    Fault("scaler", "SIGKILL", after_s=1, lasts_s=1, pick=0),
    Fault(BROKER, "short SIGSTOP", after_s=0, lasts_s=2, pick=0),
    Fault(TOPIC, "more partitions", after_s=0, lasts_s=0, pick=0),
]


async def test_overlapping_faults_break_no_rule(kafka, control_plane, tmp_path):
    outcome = await try_faults(kafka, control_plane, tmp_path, [FAULTS], seed=0, processes=[SERVICES])

    assert outcome.breaches == []
    assert sorted(recovery.fault for recovery in outcome.recoveries) == sorted(FAULTS)
