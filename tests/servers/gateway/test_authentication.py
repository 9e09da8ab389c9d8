import asyncio

import pytest

from loadtest.stack.certificate import write_self_signed
from sublet.cli.shared.tls import tls_context
from sublet.client import AsyncClient, SubletError
from sublet.controllers.framework.cluster import ClusterError, Identity
from sublet.servers.gateway import authentication
from sublet.servers.gateway.authentication import TokenReviewer, require_loopback_host
from sublet.servers.gateway.refusals import RefusalError


class Reviewer:
    def __init__(self):
        self.asked, self.now, self.is_away = [], 0, False
        self.tokens = TokenReviewer(self.identify, lambda: self.now)

    async def identify(self, token):
        self.asked.append(token)
        if self.is_away:
            raise ClusterError("The API server is away.")
        return Identity("office", token)

    async def authenticate(self, token):
        return await self.tokens.authenticate({"Authorization": f"Bearer {token}"})


async def test_a_token_is_reviewed_once_for_a_while():
    reviewer = Reviewer()
    await asyncio.gather(*(reviewer.authenticate("x") for _ in range(5)))
    await reviewer.authenticate("x")
    assert reviewer.asked == ["x"]
    reviewer.now = 31
    await reviewer.authenticate("x")
    assert reviewer.asked == ["x", "x"]


async def test_the_oldest_token_makes_room(monkeypatch):
    monkeypatch.setattr(authentication, "_MOST_REMEMBERED", 2)
    reviewer = Reviewer()
    for token in "xyzzx":
        await reviewer.authenticate(token)
    assert reviewer.asked == list("xyzx")


async def test_a_review_that_fails_is_a_503_and_is_not_remembered():
    reviewer = Reviewer()
    reviewer.is_away = True
    with pytest.raises(RefusalError) as caught:
        await reviewer.authenticate("x")
    reviewer.is_away = False
    assert (caught.value.status, await reviewer.authenticate("x")) == (503, Identity("office", "x"))


@pytest.mark.parametrize("host", ["127.0.0.1:8470", "localhost", "LOCALHOST:1", "[::1]:8470"])
async def test_without_tokens_a_loopback_name_is_trusted(host):
    assert await require_loopback_host({"Host": host}) is None


@pytest.mark.parametrize(
    "host", ["", "page.example", "localhost.page.example", "127.0.0.1.page.example", "[x"]
)
async def test_without_tokens_any_other_name_is_refused(host):
    with pytest.raises(RefusalError, match="loopback"):
        await require_loopback_host({"Host": host})


async def test_a_malformed_request_does_not_put_its_token_in_the_log(system, caplog):
    caplog.set_level("DEBUG")
    reader, writer = await asyncio.open_connection("127.0.0.1", system.port)
    writer.write(b"GET /v1/worker HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer hush\x01\r\n\r\n")
    answer = await reader.read()
    writer.close()
    assert b" 400 " in answer
    assert "hush" not in caplog.text


async def test_over_tls_the_client_needs_to_trust_the_certificate(system, tmp_path):
    write_self_signed(certificate := tmp_path / "cert.pem", key := tmp_path / "key.pem")
    await system.restart_gateway(tls=tls_context(certificate, key))

    async with (
        AsyncClient(**system.access(), ca_file=certificate) as trusting,
        AsyncClient(**system.access()) as wary,
    ):
        assert (await trusting.submit("a")).state == "waiting"
        with pytest.raises(SubletError, match="TLS"):
            await wary.submit("a")
