import asyncio

from loadtest.stack.waiting import until
from sublet.controllers.framework.messages.requests import ClaimTask
from sublet.servers.gateway import idle_connections


async def test_the_longest_idle_connections_are_closed_and_a_long_poll_is_not(system, monkeypatch):
    claim = asyncio.create_task(system.as_worker("claim", claim="c", wait=60))
    await until(lambda: system.asked(ClaimTask))
    monkeypatch.setattr(idle_connections, "_MOST_IDLE", 1)
    monkeypatch.setattr(idle_connections, "_CHECK_EVERY", 1)
    connections = []
    for _ in range(3):
        connections.append(await asyncio.open_connection("127.0.0.1", system.port))
        connections[-1][1].write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await connections[-1][0].readuntil(b"}")

    assert await connections[0][0].read() == b""
    assert not connections[1][0].at_eof()
    await system.client.submit("a", task="t")
    assert (await claim)[1]["task"] == "t"
    assert len(system.asked(ClaimTask)) == 1
    for _, writer in connections:
        writer.close()
