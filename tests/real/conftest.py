import pytest

from loadtest.support.rig import rigged


@pytest.fixture(scope="session")
def rig_up(kafka, control_plane, tmp_path_factory):
    return lambda layout: rigged(kafka, control_plane, layout, tmp_path_factory.mktemp("sublet"))
