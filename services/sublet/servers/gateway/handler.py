"""Takes one request from its authentication to its answer, within its flow's turns and memory."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from msgspec import Raw
from pydantic import BaseModel

from sublet.api.envelope import is_sampled, is_traceparent
from sublet.api.exact_json import dump_model, size_of
from sublet.api.gateway import LARGEST_BATCH, Batch, BatchStatus, TaskStatus
from sublet.controllers.framework.cluster import Identity
from sublet.runtime.telemetry.tracing import spans_of
from sublet.servers.gateway import parsing
from sublet.servers.gateway.authentication import Authenticator
from sublet.servers.gateway.context import RequestContext, slices_of
from sublet.servers.gateway.flow_control import Flow, FlowControl, Traffic, weight_of
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.reading import HEAD_BYTES, JSON, RequestHead, query_of, read_body, read_head
from sublet.servers.gateway.refusals import RETRY_AFTER_S, RefusalError
from sublet.servers.gateway.routes import Endpoint

_REQUEST_BYTES = 24 * 1024
"""About what an open request takes beside its body, with its connection."""
_TASK_BYTES = 3 * 1024
"""About what a task of a batch takes once it is parsed, with its request and its status."""
_SHORTEST_TASK_BYTES = len('{"task":"t","tenant":"a"},')
_BATCH_ANSWER_S = 60
"""How long a caller may take to read a batch's statuses, for which its tenant's other batches wait."""


@dataclass
class RouteHandler:
    route: Endpoint
    ledger: LedgerClient
    flows: FlowControl
    authenticate: Authenticator

    def __post_init__(self) -> None:
        self._model, self._spans = self.route.model, spans_of("gateway")

    async def handle(self, request: web.Request) -> web.Response:
        try:
            caller = await self.authenticate(request.headers)
        except RefusalError as error:
            return refuse(error)
        # Tracing follows authentication, so that an unauthenticated caller cannot create spans.
        header = request.headers.get("traceparent", "")
        traceparent = header if is_traceparent(header) else None  # A broken trace is no reason to refuse.
        if self._spans is None or not is_sampled(traceparent):
            return await self._respond(request, caller, traceparent)
        with self._spans.serving(traceparent, request.scheme, self.route.method, self.route.path) as served:
            response = await self._respond(request, caller, served.traceparent)
            served.answered(response.status)
            return response

    async def _respond(
        self, request: web.Request, caller: Identity | None, traceparent: str | None
    ) -> web.Response:
        flow = self.flows.flow_of(caller, "", self.route.traffic)
        try:
            head = await _read_head_within(flow, request)
            flow = self.flows.flow_of(caller, head.tenant, self.route.traffic)
            is_small_work = self.route.traffic is Traffic.WORK and head.most_bytes <= HEAD_BYTES
            memory = flow.small_work_memory if is_small_work else flow.memory
            if not memory.reserve(memory_bytes := self._memory_for(head)):
                raise flow.refusal()
            _when_answered(lambda: memory.release(memory_bytes))
            context = RequestContext(self.ledger, self.flows, flow, caller, traceparent)
            answer = await self.route.handle(context, await self._parse(request, head, context))
        except RefusalError as error:
            response = refuse(error)
            if error.status == web.HTTPTooManyRequests.status_code and not await flow.delay_refusal():
                response.force_close()
            return response
        if isinstance(answer, BatchStatus):
            return _respond_to_batch(request, answer, flow)
        return web.Response(status=204) if answer is None else respond(answer)

    def _memory_for(self, head: RequestHead) -> int:
        tasks = min(head.most_bytes // _SHORTEST_TASK_BYTES, LARGEST_BATCH) if self._model is Batch else 0
        return _REQUEST_BYTES + head.most_bytes + tasks * _TASK_BYTES

    async def _parse(self, request: web.Request, head: RequestHead, context: RequestContext) -> BaseModel:
        text = b"" if self.route.method == "GET" else await read_body(request, head)
        context.sizes = (len(text),)
        async with context.flow.turn(weight_of(len(text))):
            if self.route.method == "GET":
                return parsing.validated(self._model, query_of(request))
            if self._model is not Batch:
                return parsing.parse(self._model, text)
            texts = parsing.split_batch(text)
        return await _parse_batch(texts, context)


async def _read_head_within(flow: Flow, request: web.Request) -> RequestHead:
    """A request that may have to wait for its first bytes counts meanwhile for its caller's own flow."""
    if request.content.is_eof():
        return await read_head(request)
    if not flow.arriving_memory.reserve(size_bytes := _REQUEST_BYTES + HEAD_BYTES):
        raise flow.refusal()
    try:
        return await read_head(request)
    finally:
        flow.arriving_memory.release(size_bytes)


async def _parse_batch(texts: Sequence[Raw], context: RequestContext) -> Batch:
    flow = context.flow
    context.sizes = [len(each) for each in texts]
    # Batches with large tasks take their turns whole. With their slices interleaved, all would finish late.
    await context.enter(flow.batches, total := sum(map(weight_of, context.sizes)))
    _when_answered(lambda: flow.batches.release(total))
    _when_answered(lambda: flow.result_memory.release(context.result_bytes))
    tasks = []
    for part, weight in slices_of(context.sizes):
        async with flow.turn(weight):
            tasks += [parsing.parse_task(index, each) for index, each in enumerate(texts[part], part.start)]
    return Batch.model_construct(tasks=tasks)


def _respond_to_batch(request: web.Request, answer: BatchStatus, flow: Flow) -> web.Response:
    if request.transport:
        deadline = asyncio.get_running_loop().call_later(_BATCH_ANSWER_S, request.transport.abort)
        _when_answered(deadline.cancel)
    if all(status.result is None for status in answer.tasks):
        return respond(answer)
    return web.Response(body=_in_parts(answer.tasks, flow), content_type=JSON)


async def _in_parts(statuses: Sequence[TaskStatus], flow: Flow) -> AsyncIterator[bytes]:
    """A batch that is submitted again gets the results of its ended tasks, which can come to 64 MiB."""
    for index, status in enumerate(statuses):
        async with flow.turn(weight_of(size_of(status.result))):
            text = dump_model(status, exclude_none=True)
        yield (b"," if index else b'{"tasks":[') + text
    yield b"]}"


def _when_answered(callback: Callable[[], object]) -> None:
    """aiohttp gives each request a task, which ends when the response is written or the caller has gone."""
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(lambda _: callback())


def refuse(error: RefusalError) -> web.Response:
    response = respond(error.refusal, error.status)
    if error.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    if error.status == web.HTTPTooManyRequests.status_code:
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    return response


def respond(body: BaseModel, status: int = 200) -> web.Response:
    return web.Response(body=dump_model(body, exclude_none=True), status=status, content_type=JSON)
