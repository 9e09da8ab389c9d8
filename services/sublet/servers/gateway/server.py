"""Serves the routes over HTTP."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import typedefs, web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Middleware
from pydantic import BaseModel, ValidationError

from sublet.api.envelope import UnreadableError, is_sampled, is_traceparent, parse_object
from sublet.api.exact_json import dump_model
from sublet.api.gateway import LARGEST_BODY_BYTES, Health
from sublet.api.validation import field_errors
from sublet.runtime.telemetry.tracing import spans_of
from sublet.servers.gateway.accepting import Acceptor
from sublet.servers.gateway.authentication import Admission
from sublet.servers.gateway.draining import Drain
from sublet.servers.gateway.exchange import Exchange
from sublet.servers.gateway.line import Line
from sublet.servers.gateway.openapi import description
from sublet.servers.gateway.refusals import RefusedError
from sublet.servers.gateway.routes import ROUTES, Route, model_of

Handler = Callable[[web.Request], Awaitable[web.Response]]

_JSON = "application/json"
_SHUTDOWN_S = 0.25
"""For whatever has outlasted the drain."""

log = logging.getLogger("sublet.gateway")

# What aiohttp logs of a malformed request quotes its headers, and so its token.
_protocol_log = logging.getLogger("sublet.gateway.http")
_protocol_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


async def serve(
    exchange: Exchange,
    admit: Admission,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
    *,
    allow_plain_http: bool = False,
    idle_s: float = 2,
    guards: Sequence[Middleware] = (),
) -> None:
    """Until cancelled. Then it answers the requests that it has, and ends long polls early.

    A keep-alive connection then has `idle_s` to bring one more request, before it is closed under its caller.
    """
    drain = Drain(idle_s)
    middlewares = [drain.middleware, *guards]
    if tls and not allow_plain_http:
        middlewares.append(_insist_on_tls)
    runner = web.AppRunner(
        _application(exchange, admit, middlewares),
        handler_cancellation=True,
        access_log=None,
        logger=_protocol_log,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    server = runner.server
    assert server is not None
    acceptor = Acceptor(listener, server, tls)
    carrying = asyncio.create_task(exchange.run())
    try:
        log.info("Listening at %s.", url_of(listener, tls))
        # The exchange outlives the server, to answer the last requests.
        await asyncio.shield(carrying)
    except asyncio.CancelledError:
        acceptor.close()
        exchange.end_long_polls()
        await drain.run(lambda: bool(server.connections or acceptor.handshakes))
        await exchange.flush()
        raise
    finally:
        acceptor.close()
        await _end(*acceptor.handshakes)
        await runner.cleanup()
        await _end(carrying)


async def _end(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def url_of(listener: socket.socket, tls: ssl.SSLContext | None = None) -> str:
    host, port, *_ = listener.getsockname()
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _application(exchange: Exchange, admit: Admission, middlewares: list[Middleware]) -> web.Application:
    described = cache(description)

    async def health(_: web.Request) -> web.Response:
        return _respond(Health(bus=exchange.trouble is None))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(described())

    application = web.Application(client_max_size=LARGEST_BODY_BYTES, middlewares=middlewares)
    for route in ROUTES:
        application.router.add_route(route.method, route.path, _handler(route, exchange, admit))
    application.router.add_get("/healthz", health)
    application.router.add_get("/v1/openapi.json", describe)
    application.router.add_route("*", "/{rest:.*}", _no_route)
    return application


@web.middleware
async def _insist_on_tls(request: web.Request, handler: typedefs.Handler) -> web.StreamResponse:
    if request.secure:
        return await handler(request)
    # Any other refusal would end a worker and its tasks. With this one it waits, and logs the reason.
    return refuse(RefusedError("Unavailable", "This gateway takes only TLS. Begin its URL with https://."))


def _handler(route: Route, exchange: Exchange, admit: Admission) -> Handler:
    model, spans = model_of(route), spans_of("gateway")

    async def handle(request: web.Request) -> web.Response:
        try:
            caller = await admit(request.headers)
        except RefusedError as error:
            return refuse(error)
        # Only now, so that no stranger can have spans made.
        traceparent = _traceparent_of(request)
        if spans is None or not is_sampled(traceparent):
            return await carry(request, Line(exchange, caller, traceparent))
        with spans.serving(traceparent, request.scheme, route.method, route.path) as served:
            response = await carry(request, Line(exchange, caller, served.traceparent))
            served.answered(response.status)
            return response

    async def carry(request: web.Request, line: Line) -> web.Response:
        try:
            fields = _query_of(request) if route.method == "GET" else await _body_of(request)
            answer = await route.handle(line, _validated(model, fields))
        except RefusedError as error:
            return refuse(error)
        return web.Response(status=204) if answer is None else _respond(answer)

    return handle


def _query_of(request: web.Request) -> dict[str, Any]:
    """aiohttp's own `query` replaces what is not UTF-8, and so would name another task."""
    try:
        fields = parse_qsl(request.rel_url.raw_query_string, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise RefusedError("InvalidData", "The query is not UTF-8. Percent-encode it as UTF-8.") from None
    return dict(reversed(fields))


async def _body_of(request: web.Request) -> dict[str, Any]:
    # A web page can post a form to any address, but JSON only with the server's leave.
    if request.content_type != _JSON:
        raise RefusedError("WrongContentType", f"Send the body with Content-Type: {_JSON}.")
    try:
        return parse_object(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise RefusedError(
            "BodyTooLarge", f"The body is over the limit of {LARGEST_BODY_BYTES:,} bytes."
        ) from None
    except UnreadableError as error:
        raise RefusedError(error.reason, str(error).replace("The record", "The body", 1)) from None


def _traceparent_of(request: web.Request) -> str | None:
    """A broken trace is no reason to refuse a task."""
    header = request.headers.get("traceparent", "")
    return header if is_traceparent(header) else None


def _validated(model: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
    # Many serialisers write `null` for a field that was left out.
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise RefusedError("InvalidData", field_errors(error, model, given)[0].message) from None


async def _no_route(request: web.Request) -> web.Response:
    if methods := ", ".join(route.method for route in ROUTES if route.path == request.path):
        response = refuse(RefusedError("WrongMethod", f"{request.path} takes {methods}."))
        response.headers["Allow"] = methods
        return response
    return refuse(RefusedError("UnknownRoute", "There is no such route. /v1/openapi.json lists them."))


def refuse(error: RefusedError) -> web.Response:
    response = _respond(error.refusal, error.status)
    if error.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _respond(body: BaseModel, status: int = 200) -> web.Response:
    return web.Response(body=dump_model(body, exclude_none=True), status=status, content_type=_JSON)
