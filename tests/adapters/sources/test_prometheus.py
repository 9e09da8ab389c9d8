import json
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.process import refusing_address
from loadtest.stack.servers import prometheus as stack
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.credentials import Tls
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.prometheus import PrometheusSource

SEVEN = {"status": "success", "data": {"resultType": "scalar", "result": [0, "7"]}}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with stack.prometheus(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


async def count(url, query, ca_file=None):
    async with PrometheusSource(url, query, None, Tls(ca_file)) as source:
        return (await source.read()).waiting


@asynccontextmanager
async def answering(handler, ssl=None):
    async with http_stand_in(handler, "POST /api/v1/query", ssl) as url:
        yield f"{url}/"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("vector(7)", 7),
        ("3 + 4", 7),
        ("vector(0)", 0),
        ("vector(0.2)", 1),
        ('label_replace(vector(5), "a", "&query=1 %20 + é", "", "") # &query=2', 5),
    ],
)
async def test_one_number_is_a_count(prometheus, query, expected):
    assert await count(prometheus, query) == expected


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("no_such_metric", "matches no series"),
        ("vector(0) / 0", "NaN"),
        ("vector(-0.5)", "negative"),
        ("vector(1) / 0", "too large"),
        ('vector(1) or label_replace(vector(2), "a", "b", "", "")', "several series"),
        ("vector(1)[5m:1m]", "does not give a number"),
        ("sum(", "parse error"),
    ],
)
async def test_anything_else_is_no_count(prometheus, query, why):
    with pytest.raises(SourceError, match=why):
        await count(prometheus, query)


async def test_a_server_that_is_away_is_no_count():
    with refusing_address() as address, pytest.raises(SourceError, match="did not answer"):
        await count(f"http://{address}", "up")


@pytest.mark.parametrize(
    ("status", "text", "why"),
    [
        (401, "Unauthorized", "status 401"),
        (200, "[]", "no result"),
        (200, json.dumps(SEVEN | {"warnings": ["a store is away"]}), "incomplete: a store is away"),
    ],
)
async def test_a_refusal_or_a_partial_answer_is_no_count(status, text, why):
    async def answer(_):
        return web.Response(status=status, text=text)

    async with answering(answer) as url:
        with pytest.raises(SourceError, match=why):
            await count(url, "up")


async def test_the_token_is_read_for_each_query_and_goes_only_to_a_trusted_server(tmp_path):
    certificate, key, token, seen = tmp_path / "crt", tmp_path / "key", tmp_path / "token", []
    write_self_signed(certificate, key)
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
    token.write_text("first\n")

    async def answer(request):
        seen.append(request.headers["Authorization"])
        return web.json_response(SEVEN)

    async with (
        answering(answer, ssl=context) as url,
        PrometheusSource(url, "up", None, Tls(certificate), token) as trusting,
        PrometheusSource(url, "up", None, Tls(), token) as wary,
    ):
        await trusting.read()
        token.write_text("second\n")
        await trusting.read()
        with pytest.raises(SourceError, match="certificate"):
            await wary.read()

    assert seen == ["Bearer first", "Bearer second"]


async def test_waiting_tasks_are_counted_first_and_a_missing_second_count_fails_the_read():
    queries = []

    async def answer(request):
        queries.append((await request.post())["query"])
        return web.json_response(SEVEN) if len(queries) < 4 else web.Response(status=503)

    async with answering(answer) as url, PrometheusSource(url, "waiting", "running", Tls()) as source:
        assert await source.read() == (7, 7)
        with pytest.raises(SourceError, match="status 503"):
            await source.read()

    assert queries == ["waiting", "running"] * 2
