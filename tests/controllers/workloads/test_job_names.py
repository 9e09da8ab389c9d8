"""A Job that has no pod shows its pool only by its name."""

import pytest

from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.scaler.gangs.allocations import AllocationStore
from sublet.controllers.workloads.jobs.names import job_name, may_be_job_of, probe_name
from tests.scenario import policy, pool, tenant

[ETL] = policy(tenant("a", pool("etl", target_ref=None, template_ref={"name": "etl"}), queue="sublet")).pools


@pytest.mark.parametrize("time", [0, 1_800_000_000])
def test_a_pools_own_jobs_and_probes_are_known(time):
    seat = f"seat-{AllocationStore(MemoryStore()).new_id(time)}"
    names = job_name(ETL, seat), job_name(ETL, f"{seat}-w3"), probe_name(ETL, 12)
    assert all(may_be_job_of(ETL, name) for name in names)


@pytest.mark.parametrize("name", ["etl", "etl-29012345", "etl-db-29012345", "etl-probe-1", "nightly-etl"])
def test_a_job_of_the_teams_own_is_not_taken_for_one(name):
    assert not may_be_job_of(ETL, name)
