"""Serves the page, which can be read and nothing else."""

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
from sublet.servers.gateway.authentication import admit_local, is_loopback
from sublet.servers.gateway.refusals import RefusedError
from sublet.servers.gateway.server import url_of
from sublet.simulation.charts.sheet import style

_SHUTDOWN_S = 0.25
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
    """Until cancelled."""
    watch = ViewFollower(bus, topics, policy)
    is_local = is_loopback(listener.getsockname()[0])
    runner = web.AppRunner(_application(watch, is_local), access_log=None, shutdown_timeout=_SHUTDOWN_S)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        log.info("The page is at %s.", url_of(listener))
        if not is_local:
            log.warning("It asks for no login, so whoever can reach it sees every tenant.")
        await watch.run()
    finally:
        await runner.cleanup()


def _application(watch: ViewFollower, is_local: bool) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if is_local:
                await admit_local(request.headers)
        except RefusedError:
            raise web.HTTPForbidden(text="This page answers only to a loopback name.") from None
        return await handler(request)

    async def protect(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def page(request: web.Request) -> web.Response:
        if (span := request.query.get("span", DEFAULT_SPAN)) not in SPANS_S:
            raise web.HTTPBadRequest(text=f"span must be one of {', '.join(SPANS_S)}.")
        html = as_html(watch.view, watch.doubt, time.time(), span)
        return web.Response(body=html.encode(errors="replace"), content_type="text/html", charset="utf-8")

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(protect)
    application.router.add_route("GET", "/", page)
    application.router.add_route("GET", "/page.css", _file("page.css", "text/css", after=style()))
    application.router.add_route("GET", "/page.js", _file("page.js", "text/javascript"))
    return application


def _file(name: str, content_type: str, after: str = "") -> Handler:
    text = after + files(__package__).joinpath(name).read_text(encoding="utf-8")

    async def respond(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return respond
