"""Following a real API server through pages, the ends of watches, and lost history."""

import asyncio
from contextlib import nullcontext

import pytest

from loadtest.stack import manifests
from loadtest.stack.kubelet.statuses import warning_event
from sublet.adapters.cluster.kubernetes.http.connection import StatusError
from sublet.adapters.cluster.kubernetes.read.events import EVENTS_PATH
from sublet.adapters.cluster.kubernetes.watch import deltas as watch_deltas
from sublet.adapters.cluster.kubernetes.watch import reflector
from sublet.adapters.cluster.kubernetes.watch.caches import PodCache
from sublet.adapters.cluster.kubernetes.watch.deltas import watch
from sublet.controllers.framework.cluster import Pod


@pytest.fixture
def short_watches(monkeypatch):
    monkeypatch.setattr(reflector, "WATCH_S", 1)


async def expired():
    """A real server says this only after a restart or a flood, which the other tests should be spared."""
    yield [{"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}}]


async def deltas_until(deltas, condition):
    seen = []
    async with asyncio.timeout(30):
        while not seen or not condition(seen[-1]):
            seen.append(await anext(deltas))
    return seen


async def test_a_list_comes_whole_through_many_pages(real, connection, monkeypatch):
    pods = await real.deployment(7)
    monkeypatch.setattr(reflector, "PAGE_SIZE", 2)
    async with watch(connection) as deltas:
        delta = await anext(deltas)
    assert [pod for pod in delta.pods.values() if pod.namespace == real.namespace] == pods


async def test_a_change_that_sublet_cannot_see_is_not_passed_on(real, connection):
    first, second = await real.deployment(2)
    async with watch(connection) as deltas:
        await anext(deltas)
        real.request("PATCH", real.path_of(first), {"metadata": {"annotations": {"colour": "red"}}})
        await real.admit(second, None)
        seen = await deltas_until(deltas, lambda delta: f"{real.namespace}/{second.name}" in delta.pods)
    assert not any(f"{real.namespace}/{first.name}" in delta.pods for delta in seen)


@pytest.mark.parametrize("by_deployment", [False, True])
async def test_pods_gather_only_until_a_deployment_changes_or_the_reader_is_in_a_hurry(
    real, connection, monkeypatch, by_deployment
):
    monkeypatch.setattr(watch_deltas, "GATHER_FOR_EACH_POD_S", 3600)
    monkeypatch.setattr(watch_deltas, "LONGEST_GATHER_S", 3600)
    async with watch(connection, hurry=(hurry := asyncio.Event())) as deltas:
        await anext(deltas)
        real.plane.create(manifests.pod(real.namespace, "first", gated=True))
        await deltas_until(deltas, lambda delta: f"{real.namespace}/first" in delta.pods)
        if by_deployment:
            real.plane.create(manifests.deployment(real.namespace, "next"))
        else:
            real.plane.create(manifests.pod(real.namespace, "next", gated=True))
            hurry.set()
        seen = await deltas_until(
            deltas, lambda delta: f"{real.namespace}/next" in {**delta.pods, **delta.deployments}
        )
    assert not seen[-1].full


async def test_a_gated_pod_ends_the_gathering(real, connection, monkeypatch):
    monkeypatch.setattr(watch_deltas, "GATHER_FOR_EACH_POD_S", 3600)
    monkeypatch.setattr(watch_deltas, "LONGEST_GATHER_S", 3600)
    async with watch(connection) as deltas:
        await anext(deltas)
        real.plane.create(manifests.pod(real.namespace, "plain", nodeSelector={"no-such": "node"}))
        await anext(deltas)
        real.plane.create(manifests.pod(real.namespace, "first", gated=True))
        await deltas_until(deltas, lambda delta: f"{real.namespace}/first" in delta.pods)


def test_the_later_gated_pods_of_a_burst_gather():
    pods, urgent = PodCache(lambda pod: None), []
    for name in ("first", "second", None, "after-a-lull"):
        if name:
            pods.put(name, Pod("default", name, name, {}, gated=True))
        urgent.append(pods.is_urgent)
        pods.take(False)
    assert urgent == [True, False, False, True]


@pytest.mark.parametrize("history_lost", [False, True])
async def test_nothing_is_missed_between_two_watches(real, connection, short_watches, history_lost):
    stream, pod_watches = connection.stream, []

    def with_a_gap(path, timeout_s, **query):
        if path == "/api/v1/pods":
            pod_watches.append(query)
            if len(pod_watches) == 2:
                real.plane.create(manifests.pod(real.namespace, "late", gated=True))
                if history_lost:
                    return nullcontext(expired())
        return stream(path, timeout_s, **query)

    connection.stream = with_a_gap
    async with watch(connection) as deltas:
        await anext(deltas)
        seen = await deltas_until(deltas, lambda delta: f"{real.namespace}/late" in delta.pods)
    assert seen[-1].full == history_lost


async def test_a_watch_that_is_throttled_at_first_is_tried_again(real, connection, monkeypatch):
    stream, refusals = connection.stream, [StatusError(429, {"message": "storage is (re)initializing"})]

    def stream_once_ready(path, *arguments, **query):
        if path == "/api/v1/pods" and refusals:
            raise refusals.pop()
        return stream(path, *arguments, **query)

    monkeypatch.setattr(connection, "stream", stream_once_ready)
    async with watch(connection) as deltas:
        await anext(deltas)
        await real.deployment(1)
        seen = await deltas_until(deltas, lambda delta: delta.pods)
    assert not any(delta.full for delta in seen)
    assert not refusals


async def test_an_expired_watch_of_events_misses_none_and_causes_no_full_delta(real, connection, monkeypatch):
    monkeypatch.setattr(reflector, "WATCH_S", 1)
    [pod] = await real.workers(1)
    event = warning_event(real.request("GET", real.path_of(pod)), "FailedMount", "late")
    stream, watches = connection.stream, []

    def with_a_gap(path, timeout_s, **query):
        if path == EVENTS_PATH:
            watches.append(query)
            if len(watches) == 3:
                real.request("POST", f"/api/v1/namespaces/{real.namespace}/events", event)
                return nullcontext(expired())
        return stream(path, timeout_s, **query)

    connection.stream = with_a_gap
    async with watch(connection) as deltas:
        await anext(deltas)
        seen = await deltas_until(
            deltas, lambda delta: any(w and w.uid == pod.uid for w in delta.warnings.values())
        )
    assert not any(delta.full for delta in seen)
