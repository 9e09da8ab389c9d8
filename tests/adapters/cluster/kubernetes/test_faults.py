"""Bad kubeconfigs, and API servers that misbehave. A server of the test's own plays those."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from loadtest.stack.process import free_port
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.cluster.kubernetes import KubernetesCluster, cluster
from sublet.adapters.cluster.kubernetes.write import limiter
from sublet.controllers.framework.cluster import ClusterError, Evict, Scale

SCALE = Scale("apps", "worker", 1, 0)


async def refusal(path):
    with pytest.raises(ClusterError) as raised:
        async with KubernetesCluster(path):
            pass
    assert "\n" not in str(raised.value)
    assert str(path) in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        ("", "not a YAML mapping"),
        ("kind: Config\ntoken: [hunter2: x: y", "line 2 is not valid YAML"),
        ("kind: Config", "current-context"),
    ],
)
async def test_a_bad_kubeconfig_is_explained_without_quoting_it(tmp_path, content, reason):
    path = tmp_path / "kubeconfig"
    if content is not None:
        path.write_text(content)
    message = await refusal(path)
    assert reason in message
    assert "hunter2" not in message


async def test_a_kubeconfig_needs_a_server_and_real_certificates(kubeconfig):
    assert "has no server" in await refusal(kubeconfig(None))
    garbled = {"client-certificate-data": "bm8=", "client-key-data": "bm8="}
    assert "certificates" in await refusal(kubeconfig(f"https://127.0.0.1:{free_port()}", **garbled))


async def test_a_server_that_goes_away_fails_the_watch_the_ping_and_the_call(kubeconfig):
    watching = asyncio.Event()

    async def empty(request):
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        response = web.StreamResponse()
        await response.prepare(request)
        await watching.wait()
        request.transport.abort()
        return response

    async with AsyncExitStack() as server:
        address = await server.enter_async_context(http_stand_in(empty))
        async with KubernetesCluster(kubeconfig(address)) as kubernetes, kubernetes.watch() as deltas:
            assert (await anext(deltas)).full
            watching.set()
            await server.aclose()

            for attempt in (anext(deltas), kubernetes.ping()):
                with pytest.raises(ClusterError, match=f"^Cannot reach Kubernetes at {address}: .*$"):
                    await attempt
            assert (await kubernetes.call(SCALE)).outcome == "failed"


async def test_a_silent_server_hangs_nothing_and_gets_only_so_many_calls(served_by, monkeypatch):
    monkeypatch.setattr(cluster, "PING_TIMEOUT_S", 0.05)
    monkeypatch.setattr(limiter, "CONCURRENT_SCALES", 2)
    scales, two_came, speak = [], asyncio.Event(), asyncio.Event()

    async def silent(request):
        if request.path.endswith("/scale"):
            scales.append(request)
        if len(scales) == 2:
            two_came.set()
        await speak.wait()
        return web.json_response({"spec": {"replicas": 1}})

    kubernetes = await served_by(silent)
    calls = asyncio.gather(*(kubernetes.call(SCALE) for _ in range(5)))
    await two_came.wait()
    with pytest.raises(ClusterError, match="gave no answer"):
        await kubernetes.ping()
    monkeypatch.setattr(cluster, "CALL_TIMEOUT_S", 0.05)
    assert (await kubernetes.call(SCALE)).outcome == "failed"
    assert len(scales) == 2

    speak.set()
    assert {answer.outcome for answer in await calls} == {"done"}


async def test_a_scale_does_not_wait_behind_calls_on_pods(served_by, monkeypatch):
    monkeypatch.setattr(limiter, "CONCURRENT_CALLS", 2)
    reads, two_came, speak = [], asyncio.Event(), asyncio.Event()

    async def slow_for_pods(request):
        if "/pods/" in request.path:
            reads.append(request)
            if len(reads) == 2:
                two_came.set()
            await speak.wait()
        return web.json_response({"metadata": {"uid": "1"}, "spec": {"replicas": 1}, "status": {}})

    kubernetes = await served_by(slow_for_pods)
    evictions = asyncio.gather(*(kubernetes.call(Evict("apps", f"pod-{n}", "1", 1)) for n in range(5)))
    await two_came.wait()
    assert (await kubernetes.call(SCALE)).outcome == "done"
    assert len(reads) == 2

    speak.set()
    assert {answer.outcome for answer in await evictions} == {"done"}


@pytest.mark.parametrize("code", [429, 500])
async def test_throttling_or_a_fault_is_not_taken_for_a_budget(served_by, code):
    async def overloaded(request):
        if request.method == "GET":
            return web.json_response({"metadata": {"uid": "1"}, "status": {}})
        return web.Response(status=code, text="Try again\nlater.\n")

    answer = await (await served_by(overloaded)).call(Evict("apps", "worker-1", "1", 30))
    assert (answer.outcome, answer.detail) == ("failed", f"Kubernetes answered {code}: Try again later.")


async def test_a_web_page_is_not_taken_for_an_api_server(served_by):
    async def page(request):
        return web.Response(text="<html></html>")

    with pytest.raises(ClusterError, match="is not a Kubernetes API server"):
        await (await served_by(page)).ping()
