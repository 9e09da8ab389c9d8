import pytest

from loadtest.stack.kubernetes.helm import CHART


@pytest.fixture(scope="module")
def plane(control_plane):
    """The control plane with the CRDs. Deleting them afterwards deletes every object that a test left."""
    crds = f"--filename={CHART / 'crds'}"
    control_plane.kubectl("apply", crds)
    control_plane.kubectl("wait", "--for=condition=Established", crds)
    yield control_plane
    control_plane.kubectl("delete", crds)
