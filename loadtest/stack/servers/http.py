"""Small HTTP servers on loopback, which stand in for an API server, a token server or a collector."""

import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.test_utils import TestServer
from aiohttp.typedefs import Handler

from loadtest.stack.process import LOOPBACK


@asynccontextmanager
async def http_stand_in(
    handler: Handler, route: str = "* /{path:.*}", tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Serve one route, such as `POST /token`, on the caller's event loop. Yield the server's base URL."""

    async def handle(request: web.Request) -> web.StreamResponse:
        return await handler(request)

    method, path = route.split()
    application = web.Application()
    application.router.add_route(method, path, handle)
    server = TestServer(application, host=LOOPBACK)
    await server.start_server(ssl=tls)
    async with server:
        yield f"{server.scheme}://{LOOPBACK}:{server.port}"


@contextmanager
def threaded_http_stand_in(
    answer: Callable[[str, bytes], bytes | None],
    content_type: str = "application/json",
    tls: ssl.SSLContext | None = None,
) -> Iterator[int]:
    """Serve on threads, for a caller that blocks or has no event loop. Yield the port.

    `answer` gets a request's path and body. It returns the response's body, or `None` for a 404.
    """

    class RequestHandler(BaseHTTPRequestHandler):
        # Without these, each response would wait for a handshake or an ACK, and a benchmark would time that.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            body = answer(urlsplit(self.path).path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response_only(HTTPStatus.NOT_FOUND if body is None else HTTPStatus.OK)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def do_POST(self) -> None:
            self.do_GET()

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

    with ThreadingHTTPServer((LOOPBACK, 0), RequestHandler) as server:
        if tls:
            # Each connection's own thread does the handshake, so that a silent client blocks no other.
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
