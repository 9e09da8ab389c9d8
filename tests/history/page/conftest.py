"""The page of an installation that runs in the test's own loop."""

import asyncio
import socket
import time
from uuid import uuid4

import pytest

from loadtest.stack.waiting import until
from sublet.api.envelope import Envelope, encode
from sublet.api.events import HoldChanged, Notice, WorkerChanged
from sublet.api.units import to_datetime
from sublet.controllers.framework.bus import Outgoing
from sublet.history.page.server import show
from sublet.servers.gateway.server import url_of
from tests.servers.gateway.conftest import system

__all__ = ["system"]

HOSTILE = (
    '<img src=x onerror="document.title=1">',
    "\"'><script>document.title=1;",
    "=SUM(A1:A9) {{ 7 * 7 }}",
    "two\nlines",
)


class ServedPage:
    def __init__(self, system):
        self.system, listener = system, socket.create_server(("127.0.0.1", 0))
        self.url = url_of(listener)
        system.parts["page"] = asyncio.create_task(show(system.context.bus, system.context.topics, listener))

    async def html_with(self, text):
        async def matching_html():
            async with self.system.session.get(self.url) as response:
                return html if text in (html := await response.text()) else None

        return await until(matching_html)

    async def name_everything(self, name):
        """Publish events that give this name to a tenant, pool, worker, claimant, node and task."""
        why = {"tenant": name, "reason": name, "message": name}
        worker = {"worker": name, "pool": name, **why}
        for event in (
            WorkerChanged(node=name, state="ready", **worker),
            Notice(claimant=name, deadline=to_datetime(time.time() + 600), state="served", **worker),
            HoldChanged(task=name, nodes=[name], state="draining", **why),
        ):
            value = encode(Envelope(id=uuid4().hex, source="test", time=time.time(), event=event))
            topic = self.system.context.topics.of_event(type(event))
            await self.system.context.bus.send([Outgoing(topic=topic, partition=0, value=value)])


@pytest.fixture
async def served(system):
    page = ServedPage(system)
    await page.html_with(">Live<")
    return page
