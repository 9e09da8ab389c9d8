"""Credentials that expire, rotate or are revoked."""

import asyncio
import json
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from aiohttp import web

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.http import credentials
from sublet.controllers.framework.cluster import ClusterError

API_VERSION = "client.authentication.k8s.io/v1"


class Plugin:
    """An exec plugin that prints what the test last gave it, and counts its runs."""

    def __init__(self, folder):
        self._output, self._runs = folder / "output", folder / "runs"
        arguments = ["-c", 'echo >>"$0"; cat "$1"', str(self._runs), str(self._output)]
        self.user = {"exec": {"apiVersion": API_VERSION, "command": "sh", "args": arguments}}

    def gives(self, expires_at=None, **status):
        if expires_at:
            status["expirationTimestamp"] = datetime.fromtimestamp(expires_at, UTC).isoformat()
        self._output.write_text(
            json.dumps({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status})
        )

    def breaks(self):
        self._output.unlink()

    @property
    def runs(self):
        return len(self._runs.read_text())


class Door:
    def __init__(self):
        self.presented, self.revoked = [], set()

    async def __call__(self, request):
        self.presented.append(token := request.headers["Authorization"].removeprefix("Bearer "))
        if token in self.revoked:
            return web.json_response({"message": "Unauthorized"}, status=401)
        return web.json_response({})


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.fixture
def door():
    return Door()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_000_000, time=lambda: clock.now)
    monkeypatch.setattr(credentials, "time", clock)
    return clock


@pytest.mark.parametrize("life_s", [10, 3600])
async def test_a_plugins_token_is_used_until_it_expires_and_no_longer(served_by, plugin, door, clock, life_s):
    plugin.gives(token="old", expires_at=clock.now + life_s)
    kubernetes = await served_by(door, **plugin.user)
    plugin.gives(token="new", expires_at=clock.now + 2 * life_s)

    for step_s in (life_s - 1, 1, 1):
        clock.now += step_s
        await kubernetes.ping()

    assert (door.presented, plugin.runs) == (["old", "new", "new"], 2)


async def test_a_token_file_is_read_again_after_a_minute_or_a_401(served_by, door, clock, tmp_path):
    (file := tmp_path / "token").write_text("first\n")
    kubernetes = await served_by(door, tokenFile="token")
    file.write_text("second\n")
    clock.now += 60
    await kubernetes.ping()
    file.write_text("third\n")
    door.revoked.add("second")
    await kubernetes.ping()
    assert door.presented == ["second", "second", "third"]


async def test_requests_that_get_a_401_share_one_new_token_and_succeed(served_by, plugin, door, clock):
    plugin.gives(token="old", expires_at=clock.now + 3600)
    kubernetes = await served_by(door, **plugin.user)
    plugin.gives(token="new")
    door.revoked.add("old")

    await asyncio.gather(*(kubernetes.ping() for _ in range(10)))

    assert (door.presented.count("new"), plugin.runs) == (10, 2)


async def test_a_401_is_reported_if_no_better_token_comes(served_by, plugin, door):
    plugin.gives(token="old")
    kubernetes = await served_by(door, **plugin.user)
    door.revoked |= {"old", "new"}
    for token in ("old", "new"):
        plugin.gives(token=token)
        with pytest.raises(ClusterError, match="answered 401"):
            await kubernetes.ping()
    assert door.presented == ["old", "old", "new"]


async def test_a_plugin_that_fails_matters_only_once_the_token_is_rejected(served_by, plugin, door, clock):
    plugin.gives(token="old")
    kubernetes = await served_by(door, **plugin.user)
    plugin.breaks()
    clock.now += 60
    await kubernetes.ping()

    door.revoked.add("old")
    with pytest.raises(ClusterError, match="process returned 1"):
        await kubernetes.ping()
    plugin.gives(token="new")
    await kubernetes.ping()


async def test_another_current_context_does_not_send_its_token_to_this_cluster(
    served_by, door, clock, tmp_path
):
    kubernetes = await served_by(door, token="ours")
    config = json.loads((file := tmp_path / "kubeconfig").read_text())
    config["users"].append({"name": "other", "user": {"token": "theirs"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "it", "user": "other"}})
    file.write_text(json.dumps(config | {"current-context": "other"}))
    clock.now += 60
    await kubernetes.ping()
    assert door.presented == ["ours"]


async def test_a_plugins_client_certificate_is_replaced_after_a_401(kubeconfig, plugin, tmp_path):
    pairs = {name: (tmp_path / f"{name}.crt", tmp_path / f"{name}.key") for name in ("server", "old", "new")}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for certificate, key in pairs.values():
        write_self_signed(certificate, key)
        tls.load_verify_locations(certificate)
    tls.load_cert_chain(*pairs["server"])
    tls.verify_mode = ssl.CERT_REQUIRED

    def issue(name):
        plugin.gives(
            clientCertificateData=pairs[name][0].read_text(), clientKeyData=pairs[name][1].read_text()
        )

    async def takes_only_the_new_one(request):
        presented = request.get_extra_info("ssl_object").getpeercert(binary_form=True)
        is_new = presented == ssl.PEM_cert_to_DER_cert(pairs["new"][0].read_text())
        return web.json_response({}, status=200 if is_new else 401)

    issue("old")
    async with (
        http_stand_in(takes_only_the_new_one, tls=tls) as url,
        KubernetesCluster(kubeconfig(url, authority=pairs["server"][0], **plugin.user)) as kubernetes,
    ):
        with pytest.raises(ClusterError, match="answered 401"):
            await kubernetes.ping()
        issue("new")
        await kubernetes.ping()


async def test_a_real_api_servers_401_brings_a_new_token(control_plane, plugin, tmp_path):
    config = json.loads(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = plugin.user
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    plugin.gives(token="revoked")
    async with KubernetesCluster(path) as kubernetes:
        plugin.gives(token=control_plane.admin.token)
        await kubernetes.ping()
    assert plugin.runs == 2
