from functools import partial

import pytest

from loadtest.support.charted import charted
from loadtest.support.rig import rigged


@pytest.fixture(scope="session")
def rig_up(kafka, control_plane, tmp_path_factory):
    return lambda layout: rigged(kafka, control_plane, layout, tmp_path_factory.mktemp("sublet"))


@pytest.fixture
def helm_up(kafka, control_plane, tmp_path):
    return lambda shape, **values: rigged(kafka, control_plane, shape, tmp_path, partial(charted, **values))
