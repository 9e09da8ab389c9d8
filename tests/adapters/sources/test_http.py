"""What the sources' HTTP client sends, refuses and says."""

import asyncio
import gzip
import ssl
import tracemalloc

import pytest
from aiohttp import web

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.sources import SourceError, http
from sublet.adapters.sources.secret import SourceSecret


async def get(url, **values):
    async with http.SourceHttp(url, SourceSecret(values)) as client:
        return (await client.request("GET", client.url)).json()


async def failure(url, **values):
    with pytest.raises(SourceError) as raised:
        await get(url, **values)
    assert "private" not in str(raised.value)
    return f"{raised.value.reason}: {raised.value}"


async def echo_login(request):
    return web.json_response(request.headers.get("Authorization"))


async def test_the_login_comes_from_the_secret_and_nothing_from_the_environment(tmp_path, monkeypatch):
    async def proxy(request):
        return web.json_response("the proxy")

    (tmp_path / "netrc").write_text("default login own password own\n")
    async with http_stand_in(echo_login) as url, http_stand_in(proxy) as proxy_url:
        for name, value in {"NETRC": tmp_path / "netrc", "http_proxy": proxy_url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, str(value))
        assert await get(url) is None
        assert await get(url, username="a\n", password="b@\n") == "Basic YTpiQA=="
        assert await get(url.replace("//", "//a:b%40@")) == "Basic YTpiQA=="
        assert await get(url.replace("//", "//a:b@"), token="t\n") == "Bearer t"
        assert "not one line" in await failure(url, token="private\nHost: x")
        assert "key username" in await failure(url, password="private")


@pytest.mark.parametrize("url", ["amqp://a:private@127.0.0.1", "private", "http://a:private@", "http://["])
def test_a_url_that_is_not_http_is_refused_and_not_quoted(url):
    with pytest.raises(SourceError, match=r"^the url is not like http://HOST:PORT or https://HOST:PORT$"):
        http.SourceHttp(url, SourceSecret())


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (200, "InvalidAnswer"),
        (307, "InvalidAnswer"),
        (401, "AccessDenied"),
        (404, "NotFound"),
        (503, "Unreachable"),
    ],
)
async def test_a_failure_has_its_reason_and_nothing_of_the_answer_and_no_redirect_is_followed(status, reason):
    paths = []

    async def answer(request):
        paths.append(request.path)
        return web.Response(status=status, reason="private", text="private", headers={"Location": "/private"})

    async with http_stand_in(answer) as url:
        assert (await failure(url.replace("//", "//a:private@"))).startswith(reason)
    assert paths == ["/"]


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"-ERR private\r\n\r\n", "InvalidAnswer"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n1", "Incomplete"),
        (b"HTTP/1.1 200 OK\r\nX: private\r\n", "Unreachable"),
    ],
)
async def test_a_broken_answer_is_a_failure_and_is_not_quoted(sent, reason):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sent)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        assert (await failure(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")).startswith(reason)


async def test_the_size_limit_holds_for_a_compressed_answer_before_all_of_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(http, "MOST_ANSWER_BYTES", 2**17)
    packed = gzip.compress(b"0" * 2**24)

    async def answer(request):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    async with http_stand_in(answer) as url:
        tracemalloc.start()
        try:
            assert "is larger than" in await failure(url)
            assert tracemalloc.get_traced_memory()[1] < 2**22
        finally:
            tracemalloc.stop()


async def test_tls_checks_the_server_and_shows_the_secrets_certificate(tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    write_self_signed(certificate, key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(certificate, key)
    trust = {"ca.crt": certificate.read_text()}
    identity = {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}
    async with http_stand_in(echo_login, tls=tls) as url:
        assert await get(url, token="t", **trust, **identity) == "Bearer t"
        assert "is not trusted" in await failure(url, **identity)
        assert (await failure(url, **trust)).startswith("Unreachable")


@pytest.mark.parametrize("password", ["a@private/b", "a@private?b", "a@private#b", "1234/private"])
def test_no_part_of_a_password_that_is_not_encoded_is_taken_for_the_server(password):
    with pytest.raises(SourceError, match=r"^the url needs a percent-encoded password, and %40 for @$"):
        http.SourceHttp(f"http://user:{password}@127.0.0.1", SourceSecret())


async def test_large_answers_that_never_end_share_one_limit_and_fail_no_small_one(monkeypatch):
    monkeypatch.setattr(http, "MOST_UNFINISHED_BYTES", 2**16)
    ending = asyncio.Event()

    async def answer(request):
        if request.path == "/small":
            return web.json_response(1)
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b" " * 40_000 + b"2")
        await ending.wait()
        return response

    async with http_stand_in(answer) as url, http.SourceHttp(url, SourceSecret()) as client:
        large = [asyncio.create_task(client.request("GET", client.url)) for _ in range(2)]
        try:
            [refused], [kept] = await asyncio.wait(large, timeout=5, return_when=asyncio.FIRST_COMPLETED)
            assert "too many large answers" in str(refused.exception())
            assert (await client.request("GET", client.url / "small")).json() == 1
        finally:
            ending.set()
        assert (await kept).json() == (await client.request("GET", client.url)).json() == 2
