"""The aiohttp server: authenticates, parses and traces each request, and shuts down gracefully."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ValidationError

from sublet.api.envelope import UnreadableError, is_sampled, is_traceparent, parse_object
from sublet.api.exact_json import dump_model
from sublet.api.gateway import LARGEST_BODY_BYTES, Health
from sublet.api.validation import field_errors
from sublet.runtime.telemetry.tracing import spans_of
from sublet.servers.gateway.acceptor import Acceptor
from sublet.servers.gateway.authentication import Authenticator
from sublet.servers.gateway.draining import ConnectionDrain
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.openapi import openapi_document
from sublet.servers.gateway.refusals import RefusalError
from sublet.servers.gateway.routes import ROUTES, Endpoint, RequestContext

_JSON = "application/json"
_SHUTDOWN_S = 0.25
"""How long the requests that have outlasted the drain may still take."""

log = logging.getLogger("sublet.gateway")

# aiohttp logs a malformed request with its headers, which include the token.
_protocol_log = logging.getLogger("sublet.gateway.http")
_protocol_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


async def serve(
    ledger: LedgerClient,
    authenticate: Authenticator,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
    *,
    allow_plain_http: bool = False,
    idle_s: float = 2,
    guards: Sequence[Middleware] = (),
) -> None:
    """Serve until cancelled, and then answer the requests in flight and end long polls early.

    A keep-alive connection then has `idle_s` to bring one more request before the server closes it.
    """
    drain = ConnectionDrain(idle_s)
    tls_guards = [_require_tls] if tls and not allow_plain_http else []
    runner = web.AppRunner(
        _application(ledger, authenticate, [drain.middleware, *guards, *tls_guards]),
        handler_cancellation=True,
        access_log=None,
        logger=_protocol_log,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    server = runner.server
    assert server is not None
    acceptor = Acceptor(listener, server, tls)
    ledger_task = asyncio.create_task(ledger.run())
    try:
        log.info("Listening at %s.", url_of(listener, tls))
        # The ledger client outlives the server, to answer the last requests.
        await asyncio.shield(ledger_task)
    except asyncio.CancelledError:
        acceptor.close()
        ledger.end_long_polls()
        await drain.run(lambda: bool(server.connections or acceptor.handshakes))
        await ledger.flush()
        raise
    finally:
        acceptor.close()
        await _end(*acceptor.handshakes)
        await runner.cleanup()
        await _end(ledger_task)


async def _end(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def url_of(listener: socket.socket, tls: ssl.SSLContext | None = None) -> str:
    host, port, *_ = listener.getsockname()
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _application(
    ledger: LedgerClient, authenticate: Authenticator, layers: list[Middleware]
) -> web.Application:
    described = cache(openapi_document)

    async def health(_: web.Request) -> web.Response:
        return _respond(Health(bus=ledger.bus_error is None))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(described())

    application = web.Application(client_max_size=LARGEST_BODY_BYTES, middlewares=layers)
    for route in ROUTES:
        application.router.add_route(route.method, route.path, _handler(route, ledger, authenticate))
    application.router.add_get("/healthz", health)
    application.router.add_get("/v1/openapi.json", describe)
    application.router.add_route("*", "/{rest:.*}", _no_route)
    return application


@web.middleware
async def _require_tls(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.secure:
        return await handler(request)
    # Any other refusal would end a worker and its tasks. With this one it waits, and logs the reason.
    return refuse(RefusalError("Unavailable", "This gateway takes only TLS. Begin its URL with https://."))


def _handler(route: Endpoint, ledger: LedgerClient, authenticate: Authenticator) -> Handler:
    model, spans = route.model, spans_of("gateway")

    async def handle(request: web.Request) -> web.Response:
        try:
            caller = await authenticate(request.headers)
        except RefusalError as error:
            return refuse(error)
        # Tracing follows authentication, so that an unauthenticated caller cannot create spans.
        header = request.headers.get("traceparent", "")
        traceparent = header if is_traceparent(header) else None  # A broken trace is no reason to refuse.
        if spans is None or not is_sampled(traceparent):
            return await respond(request, RequestContext(ledger, caller, traceparent))
        with spans.serving(traceparent, request.scheme, route.method, route.path) as served:
            response = await respond(request, RequestContext(ledger, caller, served.traceparent))
            served.answered(response.status)
            return response

    async def respond(request: web.Request, context: RequestContext) -> web.Response:
        try:
            fields = _query_of(request) if route.method == "GET" else await _body_of(request)
            answer = await route.handle(context, _validated(model, fields))
        except RefusalError as error:
            return refuse(error)
        return web.Response(status=204) if answer is None else _respond(answer)

    return handle


def _query_of(request: web.Request) -> dict[str, Any]:
    """aiohttp's own `query` replaces what is not UTF-8, and so would name another task."""
    try:
        fields = parse_qsl(request.rel_url.raw_query_string, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise RefusalError("InvalidData", "The query is not UTF-8. Percent-encode it as UTF-8.") from None
    return dict(reversed(fields))


async def _body_of(request: web.Request) -> dict[str, Any]:
    # A web page can post a form to any address, but JSON only if CORS allows it.
    if request.content_type != _JSON:
        raise RefusalError("WrongContentType", f"Send the body with Content-Type: {_JSON}.")
    try:
        return parse_object(await request.read())
    except web.HTTPRequestEntityTooLarge:
        message = f"The body is over the limit of {LARGEST_BODY_BYTES:,} bytes."
        raise RefusalError("BodyTooLarge", message) from None
    except UnreadableError as error:
        raise RefusalError(error.reason, str(error).replace("The record", "The body", 1)) from None


def _validated(model: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
    # Many serialisers write `null` for a field that was left out.
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise RefusalError("InvalidData", field_errors(error, model, given)[0].message) from None


async def _no_route(request: web.Request) -> web.Response:
    if methods := ", ".join(route.method for route in ROUTES if route.path == request.path):
        response = refuse(RefusalError("WrongMethod", f"{request.path} takes {methods}."))
        response.headers["Allow"] = methods
        return response
    return refuse(RefusalError("UnknownRoute", "There is no such route. /v1/openapi.json lists them."))


def refuse(error: RefusalError) -> web.Response:
    response = _respond(error.refusal, error.status)
    if error.status == web.HTTPUnauthorized.status_code:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _respond(body: BaseModel, status: int = 200) -> web.Response:
    return web.Response(body=dump_model(body, exclude_none=True), status=status, content_type=_JSON)
