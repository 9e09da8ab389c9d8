from functools import partial

import pytest

from loadtest.stack.rigs.chart import installed_by_chart
from loadtest.stack.rigs.rig import running_rig


@pytest.fixture(scope="session")
def rig_up(kafka, control_plane, tmp_path_factory):
    return lambda layout: running_rig(kafka, control_plane, layout, tmp_path_factory.mktemp("sublet"))


@pytest.fixture
def helm_up(kafka, control_plane, tmp_path):
    return lambda shape, **values: running_rig(
        kafka, control_plane, shape, tmp_path, partial(installed_by_chart, **values)
    )
