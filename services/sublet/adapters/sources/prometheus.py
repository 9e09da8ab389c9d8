"""A source that counts a queue's tasks with instant queries to Prometheus, or to a store with its API."""

import math
from collections.abc import Hashable
from http import HTTPStatus
from typing import Any, ClassVar, Self
from urllib.parse import urlencode

from sublet.adapters.sources import Reading, SourceError
from sublet.adapters.sources.http import SourceHttp
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import PrometheusQuery

_LARGEST_COUNT = 2**53 - 1
_REFUSALS: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "was refused: check that it is valid PromQL",
    HTTPStatus.UNPROCESSABLE_ENTITY: "could not be evaluated: run it in Prometheus to see why",
}


class PrometheusSource:
    default_interval_s: ClassVar[float] = 15

    @staticmethod
    def server_of(queue: PrometheusQuery) -> Hashable:
        return queue.url

    def __init__(self, queue: PrometheusQuery, secret: SourceSecret) -> None:
        self._http = SourceHttp(queue.url, secret)

    async def __aenter__(self) -> Self:
        await self._http.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._http.__aexit__(*exception)

    async def read(self, queue: PrometheusQuery) -> Reading:
        # In this order, a task that starts between the two queries is counted twice and not missed.
        waiting = await self._count("waiting", queue.waiting, queue.org_id)
        running = await self._count("running", queue.running, queue.org_id) if queue.running else None
        return Reading(waiting, running)

    async def _count(self, field: str, query: str, org_id: str | None) -> int:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if org_id:
            headers |= {"X-Scope-OrgID": org_id, "THANOS-TENANT": org_id}
        answer = await self._http.request(
            "POST",
            self._http.url / "api/v1/query",
            headers=headers,
            body=urlencode({"query": query}).encode(),
        )
        if refusal := _REFUSALS.get(answer.status):
            raise SourceError("InvalidAnswer", f"the {field} query {refusal}")
        try:
            # Round up, because an average of 0.2 waiting tasks is not an empty queue.
            return math.ceil(_value_in(answer.json(), f"the {field} query"))
        except (ValueError, LookupError, TypeError):
            raise SourceError("InvalidAnswer", f"the answer of {answer.server} has no result") from None


def _value_in(answer: Any, subject: str) -> float:
    match answer:
        case {"status": "error"}:
            raise SourceError("InvalidAnswer", f"{subject} failed: run it in Prometheus to see why")
        case {"warnings": [_, *_]} | {"isPartial": True}:
            # This is how Thanos and VictoriaMetrics say that part of the data is missing.
            raise SourceError("Incomplete", f"{subject} gives a warning, so data may be missing")
    match answer["data"]["resultType"], answer["data"]["result"]:
        case ("scalar", [_, str(text)]) | ("vector", [{"value": [_, str(text)]}]):
            value = float(text)
        case "vector", []:
            raise SourceError("NotFound", f"{subject} matches no series")
        case "vector", [_, _, *_]:
            raise SourceError("InvalidAnswer", f"{subject} gives several series: put sum() around it")
        case _:
            raise SourceError("InvalidAnswer", f"{subject} does not give a number")
    if math.isnan(value):
        raise SourceError("InvalidAnswer", f"{subject} gives NaN")
    if not 0 <= value <= _LARGEST_COUNT:
        raise SourceError("InvalidAnswer", f"{subject} is {'negative' if value < 0 else 'too large'}")
    return value
