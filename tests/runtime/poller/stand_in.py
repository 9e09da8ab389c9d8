"""A source whose answers a test chooses. It is configured as a Redis list, and never opens a connection."""

import asyncio
from collections import defaultdict

from sublet.adapters.sources import Reading, SourceError


def source(name, server="one", **fields):
    return {"redis": {"url": f"redis://{server}.invalid", "list": name}, **fields}


class Queues:
    def __init__(self):
        self.answers = defaultdict(lambda: Reading(0))
        """By a list's name: a reading, an exception, or a coroutine function that gives the reading."""
        self.reads = defaultdict(list)
        self.clients = []
        self.password = None

    def source_class(self, kind):
        queues = self

        class StandIn:
            default_interval_s = 1

            @staticmethod
            def server_of(queue):
                return queue.url

            def __init__(self, queue, secret):
                self.secret = secret

            async def __aenter__(self):
                queues.clients.append(self)
                return self

            async def __aexit__(self, *_):
                queues.clients.remove(self)

            async def read(self, queue):
                queues.reads[queue.list].append(asyncio.get_running_loop().time())
                if self.secret.get("password") != queues.password:
                    raise SourceError("AccessDenied", "the password was refused")
                if isinstance(answer := queues.answers[queue.list], BaseException):
                    raise answer
                return await answer() if callable(answer) else answer

        return StandIn
