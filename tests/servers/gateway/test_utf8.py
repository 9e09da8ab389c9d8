"""Tokens, headers, queries and bodies are UTF-8 or are refused."""

import pytest
from yarl import URL

from sublet.adapters.cluster.kubernetes.http.credentials import load_credentials
from sublet.adapters.credentials import CredentialError, read_secret
from sublet.api.envelope import UnreadableError, decode
from sublet.api.events import TaskSubmitted
from sublet.client import AsyncClient, SubletError
from sublet.controllers.framework.cluster import ClusterError

HEADERS = {"Authorization": "Bearer portal", "Content-Type": "application/json"}
ADVICE = "is not UTF-8. Save the file as UTF-8"


async def test_a_token_file_may_have_the_mark_and_no_other_encoding(system):
    access = system.access()
    async with AsyncClient(**access) as client:
        access["token_file"].write_text("portal\r\n", encoding="utf-8-sig")
        assert (await client.submit("a")).state == "waiting"
        access["token_file"].write_text("portal", encoding="utf-16")
        with pytest.raises(SubletError, match=f"portal: line 1 {ADVICE}"):
            await client.submit("a")


def test_so_may_a_password_file(tmp_path):
    (file := tmp_path / "password").write_text("sésame\n", encoding="utf-8-sig")
    assert read_secret(file) == "sésame"
    file.write_bytes(b"s\xe9same\n")
    with pytest.raises(CredentialError, match=f"password: line 1 {ADVICE}"):
        read_secret(file)


async def test_a_kubeconfig_in_utf16_is_refused(tmp_path):
    (file := tmp_path / "config").write_text("kind: Config\n", encoding="utf-16")
    with pytest.raises(ClusterError, match=f"config: line 1 {ADVICE}"):
        await load_credentials(file)


def test_an_events_header_that_is_not_utf8_is_named():
    def id_of(value):
        return decode(b'{"task": "t", "tenant": "a"}', [("ce_id", value)], expected=TaskSubmitted, time=0).id

    assert id_of("é".encode()) == "é"
    with pytest.raises(UnreadableError, match='The header "ce_id" is not UTF-8'):
        id_of(b"\xe9")


async def test_a_query_or_a_body_that_is_not_utf8_is_refused(system):
    await system.client.submit("a", task="caf\ufffd")
    url = URL(f"{system.url}/v1/tasks?tenant=a&task=caf%E9", encoded=True)
    async with system.session.get(url, headers=HEADERS) as response:
        assert (response.status, "query is not UTF-8" in await response.text()) == (422, True)
    body = b'{"tenant": "a", "task": "t", "payload": ["caf\xe9", 1.10]}'
    async with system.session.post(f"{system.url}/v1/tasks", data=body, headers=HEADERS) as response:
        assert (response.status, "body is not UTF-8" in await response.text()) == (422, True)
