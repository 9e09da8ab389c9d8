import os
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sublet.cli.embedded.owner import KNOWS_CALLERS, only_for_owner
from sublet.client.execution.processes import in_thread

NOBODY = 65534

pytestmark = pytest.mark.skipif(not KNOWS_CALLERS, reason="Only Linux lists each socket's user.")


async def status_for(user):
    """A socket belongs to the user who makes it."""

    async def answer(_):
        return web.Response()

    application = web.Application(middlewares=[only_for_owner()])
    application.router.add_get("/", answer)
    async with TestServer(application, host="127.0.0.1") as server:
        own = os.geteuid()
        os.seteuid(user)
        try:
            client = socket.socket()
        finally:
            os.seteuid(own)
        with client:
            client.connect(("127.0.0.1", server.port))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return int((await in_thread(lambda: client.recv(1024))).split()[1])


async def test_the_user_who_started_it_is_served():
    assert await status_for(os.geteuid()) == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user.")
async def test_another_user_of_the_machine_is_refused():
    assert await status_for(NOBODY) == 403
