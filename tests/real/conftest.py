import asyncio
from functools import partial

import pytest

from loadtest.stack.rigs.chart import installed_by_chart
from loadtest.stack.rigs.rig import running_rig


@pytest.fixture(scope="session")
def rig_up(kafka, control_plane, tmp_path_factory):
    return lambda layout: running_rig(kafka, control_plane, layout, tmp_path_factory.mktemp("sublet"))


@pytest.fixture(scope="session")
def side_by_side():
    """Run a trial for each case at once, since each mostly waits. A trial's error fails only its own test."""

    def run(trial, cases):
        async def run_all():
            await asyncio.wait(tasks := [asyncio.create_task(trial(case)) for case in cases])
            return dict(zip(cases, tasks, strict=True))

        return asyncio.run(run_all())

    return run


@pytest.fixture
def helm_up(kafka, control_plane, tmp_path):
    return lambda shape, **values: running_rig(
        kafka, control_plane, shape, tmp_path, partial(installed_by_chart, **values)
    )
