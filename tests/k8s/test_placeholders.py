"""The behaviour of placeholder pods that only a real API server can check."""

import asyncio
import json
import secrets

import pytest
from click.testing import CliRunner

from loadtest.stack import manifests
from loadtest.stack.documents import document
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.http.paths import deployments_path
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER
from sublet.adapters.cluster.kubernetes.read.objects import read_pod
from sublet.adapters.cluster.kubernetes.write.placeholders import read_placeholders
from sublet.cli import main
from sublet.controllers.framework.cluster import KeepPlaceholders, Placeholders


@pytest.fixture
def namespace(plane):
    plane.add_namespace(name := f"home-{secrets.token_hex(4)}")
    yield name
    plane.remove_namespace(name)


async def keep(kubeconfig, wanted, **options):
    async with KubernetesCluster(kubeconfig, **options) as cluster:
        return await cluster.call(KeepPlaceholders(wanted.name, wanted))


def deployments(plane, namespace):
    return plane.admin.request("GET", deployments_path(namespace))["items"]


async def test_a_missing_priority_class_or_namespace_is_named(plane, namespace):
    wanted = Placeholders("spare", 1, (("cpu", 1000),))
    classless = await keep(plane.kubeconfig, wanted, namespace=namespace)
    with plane.placeholder_class():
        homeless = await keep(plane.kubeconfig, wanted, namespace="no-such")

    assert (classless.outcome, homeless.outcome, deployments(plane, namespace)) == ("failed", "failed", [])
    assert "need the PriorityClass sublet-placeholder" in classless.detail
    assert "no namespace no-such" in homeless.detail


async def test_they_live_in_the_contexts_namespace_and_belong_to_their_headroom(plane, namespace, tmp_path):
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    uid = plane.create(document("Headroom", namespace))["metadata"]["uid"]
    wanted = Placeholders(namespace, 0, (("cpu", 1000),), scheduler_name="packer", owner=uid)

    await keep(kubeconfig, wanted, placeholder_image="idle")

    (made,) = deployments(plane, namespace)
    assert (read_placeholders(made, namespace), read_placeholders(made, "another")) == (wanted, None)
    assert made["metadata"]["ownerReferences"] == [
        {"apiVersion": "sublet.dev/v1alpha1", "kind": "Headroom", "name": namespace, "uid": uid}
    ]
    spec = made["spec"]["template"]["spec"]
    assert (spec["containers"][0]["image"], spec.get("affinity")) == ("idle", None)
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


async def test_writing_the_same_template_again_replaces_no_pod(plane, namespace):
    wanted = Placeholders("spare", 0, (("cpu", 1500), ("memory", 2**30 * 1000)))
    specs = []
    for _ in range(2):
        assert (await keep(plane.kubeconfig, wanted, namespace=namespace)).outcome == "done"
        specs += [each["spec"] for each in deployments(plane, namespace)]
    assert specs[0] == specs[1]


def test_a_pod_of_another_namespace_cannot_call_itself_a_placeholder():
    pod = manifests.pod("team", "guest")
    pod["metadata"] |= {"uid": "1", "annotations": {PLACEHOLDER: "spare"}}
    assert [read_pod(pod, home).placeholder for home in ("team", "sublet")] == ["spare", None]


async def test_release_all_removes_them_and_no_other_deployment(plane, namespace):
    await keep(plane.kubeconfig, Placeholders("spare", 0, (("cpu", 1000),)), namespace=namespace)
    other = manifests.deployment(namespace, "web", gated=False)
    other["metadata"]["labels"] = {PLACEHOLDER: "web"}
    plane.create(other)

    result = await asyncio.to_thread(
        CliRunner().invoke, main, ["release", "--all", f"--kubeconfig={plane.kubeconfig}"]
    )

    assert f"placeholders of Deployment {namespace}/placeholder-spare-" in result.output
    assert [each["metadata"]["name"] for each in deployments(plane, namespace)] == ["web"]
