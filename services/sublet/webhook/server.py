"""Answers AdmissionReviews. It never denies one, and an error here leaves the object as it came."""

import asyncio
import base64
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from socket import socket
from ssl import SSLContext

import orjson
from aiohttp import web

from sublet.cluster.kubernetes.connection import Connection, Json, StatusError
from sublet.cluster.kubernetes.heartbeats import heartbeats_in
from sublet.cluster.kubernetes.paths import deployment_path
from sublet.cluster.port import ClusterError
from sublet.webhook import mutations
from sublet.webhook.mutations import Mutation

log = logging.getLogger("sublet.webhook")

_LARGEST_REVIEW = 7 * 2**20
"""It holds two objects, and the API server takes none over 3 MiB."""

Hook = Callable[[Json], Awaitable[Mutation]]


@dataclass(frozen=True)
class Hooks:
    """Each takes the `request` of a review."""

    connection: Connection
    namespace: str
    """Where the heartbeats are."""
    clock: Callable[[], float] = time.time

    async def pods(self, request: Json) -> Mutation:
        if (name := mutations.deployment_to_ask(request["object"])) is None:
            return Mutation()
        try:
            deployment = await self.connection.get(deployment_path(request["namespace"], name))
        except StatusError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return Mutation()
        if not mutations.is_gated_by_webhook(deployment):
            return Mutation()
        # With no failsafe running, nobody would lift the gate.
        heartbeats = await heartbeats_in(self.connection, self.namespace)
        return (
            mutations.gating(request["object"])
            if any(h.is_alive(self.clock()) for h in heartbeats)
            else Mutation()
        )

    async def deployments(self, request: Json) -> Mutation:
        return mutations.guarding(request["oldObject"], request["object"])

    async def heartbeats(self, request: Json) -> Mutation:
        # A webhook that cannot read Kubernetes gates no pod, so it must not pass for one that works.
        await heartbeats_in(self.connection, self.namespace)
        return mutations.stamping(request["object"])


async def serve(hooks: Hooks, listener: socket, tls: SSLContext) -> None:
    """Until cancelled."""
    application = web.Application(client_max_size=_LARGEST_REVIEW)
    for hook in (hooks.pods, hooks.deployments, hooks.heartbeats):
        application.router.add_post(f"/{hook.__name__}", _handler_of(hook))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=3)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        log.info("Listening on port %d.", listener.getsockname()[1])
        await asyncio.Future()
    finally:
        await runner.cleanup()


def _handler_of(hook: Hook) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(call: web.Request) -> web.Response:
        try:
            request = orjson.loads(await call.read())["request"]
            response = {"uid": request["uid"], "allowed": True}
            mutation = await hook(request)
        except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            return web.Response(
                status=HTTPStatus.BAD_REQUEST, text="This is no AdmissionReview for this path.\n"
            )
        except ClusterError as error:
            log.warning("An object is admitted as it came: %s", error)
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text="Cannot read Kubernetes.\n")
        if mutation.patch:
            patch = base64.b64encode(orjson.dumps(mutation.patch)).decode()
            response |= {"patchType": "JSONPatch", "patch": patch, "warnings": mutation.warnings}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle
