"""`sublet release`, as a person would call it."""

import secrets

import pytest
from click.testing import CliRunner

from loadtest.stack import manifests
from loadtest.stack.documents import document
from sublet.adapters.cluster.kubernetes.names import RELEASED
from sublet.cli import main
from sublet.controllers.framework.constraints import OWN_TAINTS


@pytest.fixture
def namespaces(plane):
    """Each has a Pool called `render`, and a Deployment that is none of Sublet's business."""
    names = [f"release-{secrets.token_hex(4)}" for _ in range(2)]
    for name in names:
        plane.add_namespace(name)
        plane.create(manifests.deployment(name, "workers"))
        plane.create(manifests.deployment(name, "web", gated=False))
        plane.create(document("Pool", "render", name, tenant="a", targetRef={"name": "workers"}))
    yield names
    for name in names:
        plane.admin.request("DELETE", f"/apis/sublet.dev/v1alpha1/namespaces/{name}/pools/render")
        plane.remove_namespace(name)


def release(plane, *words):
    return CliRunner().invoke(main, ["release", f"--kubeconfig={plane.kubeconfig}", *words])


def released(plane, namespace):
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments?labelSelector={RELEASED}"
    return [each["metadata"]["name"] for each in plane.admin.request("GET", path)["items"]]


def test_a_pool_is_released_by_its_name(plane, namespaces):
    result = release(plane, f"{namespaces[0]}/render")
    assert f"Deployment {namespaces[0]}/workers is released" in result.output
    assert f"kubectl label -n {namespaces[0]} deployment workers {RELEASED}-" in result.output
    assert [released(plane, name) for name in namespaces] == [["workers"], []]


def test_all_means_every_deployment_with_the_gate(plane, namespaces):
    release(plane, "--all")
    assert [released(plane, name) for name in namespaces] == [["workers"], ["workers"]]


@pytest.mark.parametrize("option", ["--locks", "--all"])
def test_locks_are_taken_off_and_other_taints_stay(plane, namespaces, option):
    name, own = namespaces[0], {"key": "gpu", "effect": "NoSchedule"}
    sublets = [{"key": key, "value": "1", "effect": "NoSchedule"} for key in OWN_TAINTS]
    plane.add_node(name, {"cpu": "1"}, {}, [own, *sublets])
    try:
        result = release(plane, option)
        taints = plane.admin.request("GET", f"/api/v1/nodes/{name}")["spec"]["taints"]
    finally:
        plane.remove_node(name)
    assert f"Node {name} is unlocked." in result.output
    assert [taint for taint in taints if "kubernetes.io" not in taint["key"]] == [own]
    assert released(plane, name) == (["workers"] if option == "--all" else [])


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["render"], 1, "Say which Pool is meant"),
        (["no-such"], 1, "has no Pool no-such"),
        ([], 2, "or give --all"),
        (["render", "--all"], 2, "or give --all"),
        (["--deployment=workers"], 2, "is not NAMESPACE/NAME"),
    ],
)
def test_in_doubt_nothing_is_released(plane, namespaces, words, status, said):
    result = release(plane, *words)
    assert (result.exit_code, said in result.output) == (status, True), result.output
    assert not any(released(plane, name) for name in namespaces)


def test_one_that_is_missing_does_not_keep_the_others_back(plane, namespaces):
    result = release(plane, *(f"--deployment={namespaces[0]}/{name}" for name in ("no-such", "workers")))
    assert result.exit_code == 1
    assert f"Could not release Deployment {namespaces[0]}/no-such" in result.output
    assert released(plane, namespaces[0]) == ["workers"]
