"""What other tests take for granted in the stack's Kubernetes."""

import json

import pytest

from loadtest.stack import manifests
from loadtest.stack.kubernetes.admin import RefusalError


async def test_kubectl_applies_from_its_input_and_reports_a_refusal(real):
    pod = manifests.pod(real.namespace, "alone", nodeSelector=real.selector)
    node = await real.node()
    assert real.plane.kubectl("apply", "-f", "-", stdin=json.dumps(pod)) == "pod/alone created\n"
    assert await real.exactly(1, node=node, ready=True, deployment=None)
    with pytest.raises(RefusalError, match="not found"):
        real.plane.kubectl("get", "pod", "nobody")


def test_a_service_account_token_passes_review(control_plane):
    kubeconfig = json.loads(control_plane.kubeconfig_for("default", "default").read_text())
    token = kubeconfig["users"][0]["user"]["token"]
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {}}
    status = control_plane.create(review | {"spec": {"token": token}})["status"]
    assert status["user"]["username"] == "system:serviceaccount:default:default"
