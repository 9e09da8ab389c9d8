"""An API server that answers 429. A server of the test's own plays it."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from sublet.adapters.cluster.kubernetes.http import throttling
from sublet.adapters.cluster.kubernetes.http.connection import StatusError

PODS = "/api/v1/pods"


def too_many():
    return web.Response(status=429, text="Too many requests.", headers={"Retry-After": "8"})


def events(*pairs):
    return web.Response(text="".join(json.dumps({"type": kind, "object": it}) + "\n" for kind, it in pairs))


class Server:
    """Empty, with prepared answers for the first lists, watches and pings. It notes those about pods."""

    def __init__(self, **prepared):
        self._prepared, self.asked, self.is_watched = prepared, [], asyncio.Event()

    async def __call__(self, request):
        kind = "watch" if "watch" in request.query else "ping" if request.query["limit"] == "1" else "list"
        if request.path == PODS or kind == "ping":
            self.asked.append((kind, request.query.get("resourceVersion") or request.query.get("continue")))
            if self._prepared.get(kind):
                return self._prepared[kind].pop(0)
        if kind != "watch":
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        await web.StreamResponse().prepare(request)
        if request.path == PODS:
            self.is_watched.set()
        return await asyncio.Future()


@pytest.fixture
def pauses(monkeypatch):
    """A queue of the waits that a 429 has caused. Each lasts until the event `may_end` is set."""
    pauses = asyncio.Queue()
    pauses.may_end = asyncio.Event()

    async def sleep(seconds):
        pauses.put_nowait(seconds)
        await pauses.may_end.wait()

    monkeypatch.setattr(throttling, "asyncio", SimpleNamespace(sleep=sleep, Event=asyncio.Event))
    return pauses


async def watched(served_by, server, pauses):
    pauses.may_end.set()
    async with (await served_by(server)).watch():
        await server.is_watched.wait()
    return [pauses.get_nowait() for _ in range(pauses.qsize())]


async def test_a_watch_waits_as_told_however_often_and_goes_on_without_a_list(served_by, pauses, caplog):
    server = Server(watch=[too_many() for _ in range(10)])
    assert await watched(served_by, server, pauses) == [8] * 10
    assert server.asked == [("list", None), *[("watch", "1")] * 11]
    assert caplog.text.count("Kubernetes answers 429") == 1


async def test_a_429_inside_a_watch_resumes_it_from_its_last_event(served_by, pauses):
    refusal = {"code": 429, "details": {"retryAfterSeconds": 3}}
    server = Server(watch=[events(("BOOKMARK", {"metadata": {"resourceVersion": "7"}}), ("ERROR", refusal))])
    assert await watched(served_by, server, pauses) == [3]
    assert server.asked == [("list", None), ("watch", "1"), ("watch", "7")]


async def test_a_list_goes_on_from_the_page_that_was_refused(served_by, pauses):
    first_page = web.json_response({"metadata": {"resourceVersion": "1", "continue": "more"}, "items": []})
    server = Server(list=[first_page, too_many()])
    assert await watched(served_by, server, pauses) == [8]
    assert server.asked == [("list", None), ("list", "more"), ("list", "more"), ("watch", "1")]


async def test_a_ping_waits_too_since_its_failure_would_list_everything_again(served_by, pauses):
    pauses.may_end.set()
    await (await served_by(Server(ping=[too_many()]))).ping()
    assert pauses.get_nowait() == 8


async def test_no_ping_succeeds_while_a_watch_is_behind(served_by, pauses):
    kubernetes = await served_by(server := Server(watch=[too_many()]))
    async with kubernetes.watch():
        await pauses.get()
        pinging = asyncio.create_task(kubernetes.ping())
        await asyncio.sleep(0)
        pauses.may_end.set()
        await pinging
    assert [kind for kind, _ in server.asked] == ["list", "watch", "watch", "ping"]


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [(None, 1), ("0", 1), ("-3", 1), ("Wed, 21 Oct 2026 07:28:00 GMT", 1), ("9" * 400, 60)],
)
def test_an_odd_retry_after_gives_neither_a_hot_loop_nor_an_endless_wait(header, wait_s):
    assert StatusError(429, {}, header).retry_after_s == wait_s
