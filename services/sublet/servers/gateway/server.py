"""The aiohttp server: gives each route its handler, and shuts down gracefully."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Sequence
from functools import cache, partial

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from sublet.api.gateway import Health
from sublet.runtime.telemetry.registry import MetricRegistry
from sublet.servers.gateway.acceptor import Acceptor
from sublet.servers.gateway.authentication import Authenticator
from sublet.servers.gateway.draining import ConnectionDrain
from sublet.servers.gateway.flow_control import FlowControl
from sublet.servers.gateway.handler import RouteHandler, refuse, respond
from sublet.servers.gateway.idle_connections import IdleConnections
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.lingering import LingeringClose
from sublet.servers.gateway.openapi import openapi_document
from sublet.servers.gateway.reading import HEAD_BYTES
from sublet.servers.gateway.refusals import RefusalError
from sublet.servers.gateway.routes import ROUTES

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
    registry: MetricRegistry | None = None,
) -> None:
    """Serve until cancelled, and then answer the requests in flight and end long polls early.

    A keep-alive connection then has `idle_s` to bring one more request before the server closes it.
    """
    drain, flows, idle = ConnectionDrain(idle_s), FlowControl(), IdleConnections()
    if registry:
        registry.gateway_samples = flows.samples
    tls_guards = [_require_tls] if tls and not allow_plain_http else []
    layers = [idle.middleware, LingeringClose().middleware, drain.middleware, *guards, *tls_guards]
    runner = web.AppRunner(
        _application(ledger, flows, authenticate, layers),
        handler_cancellation=True,
        access_log=None,
        lingering_time=0,
        read_bufsize=HEAD_BYTES,
        logger=_protocol_log,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    server = runner.server
    assert server is not None
    acceptor = Acceptor(listener, partial(idle.accept, server), tls)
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
    ledger: LedgerClient, flows: FlowControl, authenticate: Authenticator, layers: list[Middleware]
) -> web.Application:
    described = cache(openapi_document)

    async def health(_: web.Request) -> web.Response:
        return respond(Health(bus=ledger.bus_error is None))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(described())

    application = web.Application(middlewares=layers)
    for route in ROUTES:
        handler = RouteHandler(route, ledger, flows, authenticate)
        application.router.add_route(route.method, route.path, handler.handle)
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


async def _no_route(request: web.Request) -> web.Response:
    if methods := ", ".join(route.method for route in ROUTES if route.path == request.path):
        response = refuse(RefusalError("WrongMethod", f"{request.path} takes {methods}."))
        response.headers["Allow"] = methods
        return response
    return refuse(RefusalError("UnknownRoute", "There is no such route. /v1/openapi.json lists them."))
