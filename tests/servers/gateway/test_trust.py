"""Plain HTTP at a gateway that has a certificate, a renewed certificate, and how a pod learns of the CA."""

import asyncio
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.servers.http import http_stand_in
from loadtest.stack.waiting import until
from sublet.adapters.cluster.kubernetes.published_ca import publish_ca
from sublet.cli.shared.tls import tls_context
from sublet.client import AsyncClient, SubletError, UnavailableError, trust_store

HOST = "sublet-gateway.grid"
CONFIG_MAP = "/api/v1/namespaces/grid/configmaps/sublet-gateway-ca"


@pytest.fixture
async def files(system, tmp_path, monkeypatch):
    """The certificate and the key of a gateway that HOST leads to."""
    monkeypatch.setattr(trust_store, "_READ_AGAIN_AFTER_S", 0)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _host, *rest, **more: resolve("127.0.0.1", *rest, **more)
    )
    write_self_signed(*(files := (tmp_path / "tls.crt", tmp_path / "tls.key")), names=[HOST])
    await system.restart_gateway(tls=tls_context(*files))
    return files


@pytest.fixture
async def pod(system, files, tmp_path, monkeypatch):
    """A pod's credentials, and an API server that has the gateway's CA in its ConfigMap."""

    async def get(request):
        pod.reads.append((request.path, request.headers["Authorization"]))
        return web.json_response({"data": {"ca.crt": pod.published}})

    access = system.access() | {"gateway": f"https://{HOST}:{system.port}"}
    pod = SimpleNamespace(
        published=files[0].read_text(), reads=[], access=access, folder=tmp_path / "account"
    )
    pod.folder.mkdir()
    write_self_signed(pod.folder / "ca.crt", tmp_path / "server.key")
    (pod.folder / "token").write_text("of-the-pod")
    tls = tls_context(pod.folder / "ca.crt", tmp_path / "server.key")
    async with http_stand_in(get, "GET /{path:.*}", tls) as url:
        monkeypatch.setattr(trust_store, "POD_CREDENTIALS", pod.folder)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
        yield pod


async def test_plain_http_is_refused_with_the_reason_unless_it_is_allowed(system, files):
    plain = system.access() | {"gateway": f"http://127.0.0.1:{system.port}", "patience": 0}
    async with AsyncClient(**plain) as client:
        with pytest.raises(UnavailableError, match="takes only TLS"):
            await client.submit("a")

    await system.restart_gateway(tls=tls_context(*files), allow_plain_http=True)

    for access in (plain, system.access() | {"ca_file": files[0]}):
        async with AsyncClient(**access) as client:
            assert (await client.submit("a")).state == "waiting"


async def test_a_renewed_certificate_is_served_with_no_restart_and_a_broken_one_is_not(system, files):
    write_self_signed(*files)
    renewed = files[0].with_name("renewed.crt")
    renewed.write_text(files[0].read_text())
    for _ in ("renewed", "broken"):
        async with AsyncClient(**system.access(), ca_file=renewed) as client:
            assert (await client.submit("a")).state == "waiting"
        files[0].write_text("half written")


async def test_a_pod_reads_the_ca_once_and_again_when_it_is_replaced(system, files, pod):
    async with AsyncClient(**pod.access) as client:
        for _ in range(3):
            await client.submit("a")
        assert pod.reads == [(CONFIG_MAP, "Bearer of-the-pod")]

        write_self_signed(*files, names=[HOST])
        await system.restart_gateway(tls=tls_context(*files))
        submitting = asyncio.create_task(client.submit("a"))
        await until(lambda: len(pod.reads) > 2)
        pod.published = files[0].read_text()

        assert (await submitting).state == "waiting"


async def test_a_mounted_ca_is_read_again_when_it_is_replaced(system, files):
    async with AsyncClient(**system.access(), ca_file=files[0]) as client:
        await client.submit("a")
        write_self_signed(*files)
        await system.restart_gateway(tls=tls_context(*files))
        assert (await client.submit("a")).state == "waiting"


@pytest.mark.parametrize(
    ("published", "said"), [("", "no certificate"), ("é", "no certificate"), (None, "TLS")]
)
async def test_a_gateway_that_the_published_ca_has_not_signed_is_not_trusted(pod, published, said):
    pod.published = (pod.folder / "ca.crt").read_text() if published is None else published
    async with AsyncClient(**pod.access, patience=0) as client:
        with pytest.raises(UnavailableError, match=said):
            await client.submit("a")


async def test_the_cluster_ca_is_trusted_only_for_its_own_services(system, pod):
    async with AsyncClient(**pod.access | {"gateway": f"https://{HOST}.example:{system.port}"}) as client:
        with pytest.raises(SubletError, match="TLS"):
            await client.submit("a")
    assert pod.reads == []


async def test_a_pod_with_no_credentials_is_told_what_to_mount(pod):
    (pod.folder / "token").unlink()
    async with AsyncClient(**pod.access) as client:
        with pytest.raises(
            SubletError, match="Mount the ConfigMap sublet-gateway-ca, and set SUBLET_CA_FILE"
        ):
            await client.submit("a")


async def test_the_gateway_publishes_its_ca_beside_the_last_one_and_never_a_key(tmp_path):
    async def patch(path, body):
        stored[path] = body["data"]["ca.crt"]

    stored, files = {}, (tmp_path / "ca.crt", tmp_path / "key")
    write_self_signed(*files)
    first = files[0].read_text()
    files[0].write_text("".join(map(Path.read_text, files)))
    publishing = asyncio.create_task(
        publish_ca(SimpleNamespace(patch=patch), files[0], [("grid", "sublet-gateway-ca")])
    )
    await until(lambda: stored == {CONFIG_MAP: first})

    write_self_signed(*files)

    await until(lambda: stored == {CONFIG_MAP: files[0].read_text() + first})
    publishing.cancel()
