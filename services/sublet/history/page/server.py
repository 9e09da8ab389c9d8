"""Serves the read-only live page over HTTP."""

import logging
import socket
import time
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from sublet.api.policy import Policy
from sublet.controllers.framework.bus import Bus
from sublet.history.page.follower import ViewFollower
from sublet.history.page.render import DEFAULT_SPAN, SPANS_S, as_html
from sublet.runtime.topics import Topics
from sublet.servers.gateway.authentication import has_loopback_host, is_loopback
from sublet.servers.gateway.server import url_of

_SHUTDOWN_S = 0.25
_STYLES = ("adapters/display/style.css", "history/page/page.css")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger("sublet.page")


async def show(bus: Bus, topics: Topics, listener: socket.socket, policy: Policy | None = None) -> None:
    """Serve the page until cancelled."""
    follower = ViewFollower(bus, topics, policy)
    is_local = is_loopback(listener.getsockname()[0])
    runner = web.AppRunner(_application(follower, is_local), access_log=None, shutdown_timeout=_SHUTDOWN_S)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        log.info("The page is at %s.", url_of(listener))
        if not is_local:
            log.warning("The page has no login, so whoever can reach it sees every tenant.")
        await follower.run()
    finally:
        await runner.cleanup()


def _application(follower: ViewFollower, is_local: bool) -> web.Application:
    @web.middleware
    async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_local and not has_loopback_host(request.headers):
            raise web.HTTPForbidden(text="This page answers only to a loopback name.")
        return await handler(request)

    async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def page(request: web.Request) -> web.Response:
        if (span := request.query.get("span", DEFAULT_SPAN)) not in SPANS_S:
            raise web.HTTPBadRequest(text=f"span must be one of {', '.join(SPANS_S)}.")
        html = as_html(follower.view, follower.stale_reason, time.time(), span)
        return web.Response(body=html.encode(errors="replace"), content_type="text/html", charset="utf-8")

    application = web.Application(middlewares=[check_host])
    application.on_response_prepare.append(add_security_headers)
    application.router.add_route("GET", "/", page)
    application.router.add_route("GET", "/page.css", _static("text/css", *_STYLES))
    application.router.add_route("GET", "/page.js", _static("text/javascript", "history/page/page.js"))
    return application


def _static(content_type: str, *paths: str) -> Handler:
    text = "".join(files("sublet").joinpath(path).read_text(encoding="utf-8") for path in paths)

    async def respond(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return respond
