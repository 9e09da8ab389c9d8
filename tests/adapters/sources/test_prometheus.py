import asyncio
import json
import secrets
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from pydantic import ValidationError

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.rigs.life_cycle import life_cycle
from loadtest.stack.servers import prometheus as stack
from loadtest.stack.servers.http import http_stand_in, threaded_http_stand_in
from sublet.adapters.sources import Reading, SourceError
from sublet.adapters.sources.prometheus import PrometheusSource
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import PrometheusQuery
from tests.adapters.sources.contract import SourceContract, Subject, until_it_counts

SEVEN = {"status": "success", "data": {"resultType": "scalar", "result": [0, "7"]}}
LOGIN = {"username": "sublet", "password": "right-password"}
PASSWORD_AS_BCRYPT = "$2b$04$kWDB800ebPePiGfhjAKXM.6KDxxhTVeAc3cxSeawFc49PsgGJfEGi"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It asks for a password, and scrapes `gauges`."""
    gauges = {}

    def metrics(*_):
        return "".join(f"{name} {value}\n" for name, value in gauges.copy().items()).encode()

    settings = {"basic_auth_users": {"sublet": PASSWORD_AS_BCRYPT}}
    with (
        threaded_http_stand_in(metrics, "text/plain") as port,
        stack.prometheus(
            tmp_path_factory.mktemp("prom"), [port], scrape_interval="200ms", web=settings
        ) as url,
    ):
        yield SimpleNamespace(url=url, gauges=gauges)


async def read(url, waiting="up", secret=LOGIN, **more):
    queue = PrometheusQuery.model_validate({"url": url, "waiting": waiting, **more})
    async with PrometheusSource(queue, SourceSecret(secret)) as source:
        return await source.read(queue)


async def new_gauge(prometheus):
    name = f"tasks_{secrets.token_hex(4)}"
    prometheus.gauges[name] = 0
    queue = PrometheusQuery(url=prometheus.url, waiting=name)
    async with PrometheusSource(queue, SourceSecret(LOGIN)) as source:
        await until_it_counts(source, queue, 0)
    return name


class TestContract(SourceContract):
    @pytest.fixture
    async def subject(self, prometheus):
        name = await new_gauge(prometheus)

        async def put(count):
            prometheus.gauges[name] += count

        return Subject(
            "prometheus",
            urlsplit(prometheus.url).port,
            lambda port: PrometheusQuery(url=f"http://127.0.0.1:{port}", waiting=name),
            put,
            SourceSecret(LOGIN),
            SourceSecret(LOGIN | {"password": "wrong-password"}),
            ("right-password", "wrong-password"),
        )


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
    assert await read(prometheus.url, query) == Reading(expected)


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("no_such_metric", "matches no series"),
        ("vector(0) / 0", "gives NaN"),
        ("vector(-0.5)", "is negative"),
        ("vector(1) / 0", "is too large"),
        ('vector(1) or label_replace(vector(2), "a", "b", "", "")', "gives several series"),
        ("vector(1)[5m:1m]", "does not give a number"),
        ("sum(", "was refused"),
        ('label_replace(vector(1), "a", "b", "c", "(")', "could not be evaluated"),
    ],
)
async def test_anything_else_is_no_count(prometheus, query, why):
    with pytest.raises(SourceError, match=f"the waiting query {why}"):
        await read(prometheus.url, query)


@pytest.mark.real
async def test_mutual_tls_needs_both_certificates(tmp_path):
    certificate, key = tmp_path / "crt", tmp_path / "key"
    write_self_signed(certificate, key)
    files = {"cert_file": str(certificate), "key_file": str(key), "client_ca_file": str(certificate)}
    settings = {"tls_server_config": files | {"client_auth_type": "RequireAndVerifyClientCert"}}
    trust = {"ca.crt": certificate.read_text()}
    identity = {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}

    with stack.prometheus(tmp_path, web=settings) as url:
        assert await read(url, "vector(7)", trust | identity) == Reading(7)
        with pytest.raises(SourceError, match="is not trusted"):
            await read(url, "vector(7)", identity)
        with pytest.raises(SourceError, match="cannot reach"):
            await read(url, "vector(7)", trust)


@asynccontextmanager
async def answering(handler):
    async with http_stand_in(handler, "POST /prefix/api/v1/query") as url:
        yield f"{url}/prefix/"


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (401, "private", "AccessDenied"),
        (400, {"status": "error", "error": "private"}, "InvalidAnswer"),
        (503, {"status": "error", "error": "private"}, "Unreachable"),
        (200, {"status": "error", "error": "private"}, "InvalidAnswer"),
        (200, ["private"], "InvalidAnswer"),
        (200, {"data": {"resultType": "scalar", "result": [0, "private"]}}, "InvalidAnswer"),
        (200, SEVEN | {"warnings": ["private"]}, "Incomplete"),
        (200, SEVEN | {"isPartial": True}, "Incomplete"),
    ],
)
async def test_a_refusal_or_a_partial_answer_is_no_count_and_is_not_quoted(status, body, reason):
    async def answer(_):
        return web.Response(status=status, text=json.dumps(body))

    async with answering(answer) as url:
        with pytest.raises(SourceError) as raised:
            await read(url)

    assert raised.value.reason == reason
    assert "private" not in repr(raised.value)


async def test_the_token_and_the_tenant_are_sent_as_headers():
    seen = []

    async def answer(request):
        seen.extend(request.headers[name] for name in ("Authorization", "X-Scope-OrgID", "THANOS-TENANT"))
        return web.json_response(SEVEN)

    async with answering(answer) as url:
        await read(url, secret={"token": "abc\n"}, orgId="a|b")
        with pytest.raises(ValidationError, match="orgId"):
            await read(url, orgId="a\r\nCookie: b")

    assert seen == ["Bearer abc", "a|b", "a|b"]


async def test_waiting_tasks_are_counted_first_and_a_missing_second_count_fails_the_read():
    queries = []

    async def answer(request):
        queries.append((await request.post())["query"])
        return web.json_response(SEVEN) if len(queries) < 4 else web.Response(status=503)

    async with answering(answer) as url:
        assert await read(url, "waiting", running="running") == Reading(7, 7)
        with pytest.raises(SourceError, match="status 503"):
            await read(url, "waiting", running="running")

    assert queries == ["waiting", "running"] * 2


async def test_a_pool_goes_from_zero_to_zero_and_loses_no_message(prometheus):
    waiting, running, messages = await new_gauge(prometheus), await new_gauge(prometheus), []

    async def put(bodies):
        messages.extend(bodies)
        prometheus.gauges[waiting] = len(messages)

    async def consume(pod):
        while not pod.is_stopping:
            if messages:
                prometheus.gauges[running] += 1
                prometheus.gauges[waiting] -= 1
                await pod.work(messages.pop(0))
                prometheus.gauges[running] -= 1
            await asyncio.sleep(0.05)

    source = {
        "prometheus": {"url": prometheus.url, "waiting": waiting, "running": running},
        "interval": "0.2s",
    }
    await life_cycle(source, put, consume, LOGIN)
