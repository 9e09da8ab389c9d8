"""What both sides of the cluster port say of a source's Secret. The grant is the one in the manual."""

import re
from base64 import b64encode
from contextlib import nullcontext
from dataclasses import replace

import pytest

from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.http.paths import secret_path
from sublet.controllers.framework.cluster import NotGrantedError
from tests.repository import ROOT

VALUES = {"password": b"\xff\n", "empty": b""}


def put_secret(world, plane, name, label):
    if plane is None:
        return world.cluster.put_secret(world.namespace, name, VALUES, labelled=label in ("true", ""))
    labels = {} if label is None else {"sublet.dev/source": label}
    data = {key: b64encode(value).decode() for key, value in VALUES.items()}
    secret = {"metadata": {"name": name, "labels": labels}, "data": data}
    return world.request("POST", f"/api/v1/namespaces/{world.namespace}/secrets", secret)


def grant(world, plane):
    if plane is None:
        return world.cluster.ungranted.clear()
    page = (ROOT / "docs/reference/sources.md").read_text()
    [manifest] = [each for each in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL) if "RoleBinding" in each]
    manifest = manifest.replace(
        "namespace: sublet, name: sublet", f"namespace: {world.namespace}, name: default"
    )
    plane.kubectl("apply", "-n", world.namespace, "-f-", stdin=manifest)
    account = replace(plane.admin, token=world.token())
    return world.poll(lambda: account.request("GET", secret_path(world.namespace, "queue-login")))


async def test_only_a_labelled_secret_of_the_namespace_is_given_out(world, plane):
    labels = {"labelled": "true", "bare": "", "denied": "false", "unlabelled": None}
    for name, label in labels.items():
        put_secret(world, plane, name, label)

    found = [await world.cluster.source_secret(world.namespace, name) for name in (*labels, "missing")]

    assert found == [VALUES, VALUES, None, None, None]
    assert await world.cluster.source_secret("elsewhere", "labelled") is None


async def test_no_secret_is_read_until_the_namespace_grants_it(world, plane):
    put_secret(world, plane, "queue-login", "true")
    if plane is None:
        world.cluster.ungranted.add(world.namespace)
    who = f"the service account {world.namespace}/default" if plane else "Sublet"
    limited = KubernetesCluster(plane.kubeconfig_for(world.namespace, "default")) if plane else None
    async with limited or nullcontext(world.cluster) as cluster:
        for name in ("queue-login", "missing"):
            with pytest.raises(NotGrantedError, match=f"^{who} may not get the Secret {name}$"):
                await cluster.source_secret(world.namespace, name)
        grant(world, plane)
        assert await cluster.source_secret(world.namespace, "queue-login") == VALUES
