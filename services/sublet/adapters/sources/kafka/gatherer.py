"""Gathers the questions that many reads ask at about the same time into one request."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Generic, TypeAlias, TypeVar

from sublet.adapters.sources import SourceError

K = TypeVar("K")
V = TypeVar("V")
Answers: TypeAlias = Mapping[K, V | SourceError]

_GATHER_S = 0.002


class Gatherer(Generic[K, V]):
    """The request runs in a task of its own, so a read that is cancelled fails no other."""

    def __init__(self, request: Callable[[Collection[K]], Awaitable[Answers[K, V]]]) -> None:
        self._request = request
        self._keys: set[K] = set()
        self._waiters: list[asyncio.Future[Answers[K, V]]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def ask(self, keys: Iterable[K]) -> asyncio.Future[Answers[K, V]]:
        """The result also has the answers to the others' questions. Take one with `answer_to`."""
        if not self._waiters:
            self._tasks.add(task := asyncio.create_task(self._send()))
            task.add_done_callback(self._tasks.remove)
        self._keys.update(keys)
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _send(self) -> None:
        await asyncio.sleep(_GATHER_S)
        keys, waiters, self._keys, self._waiters = self._keys, self._waiters, set(), []
        try:
            answers = await self._request(keys)
        except SourceError as error:
            answers = dict.fromkeys(keys, error)
        # An answer can be well formed and still make no sense, such as one with a null for a list.
        except (ValueError, TypeError, LookupError):
            answers = dict.fromkeys(keys, SourceError("InvalidAnswer", "Kafka's answer cannot be understood"))
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(answers)


def answer_to(key: K, answers: Answers[K, V]) -> V:
    if (answer := answers.get(key)) is None:
        raise SourceError("Incomplete", "Kafka left a topic, a partition or a group out of its answer")
    if isinstance(answer, SourceError):
        # Many reads share the error, and raising it would add all their tracebacks to it.
        raise SourceError(answer.reason, answer.message)
    return answer
