"""Answers AdmissionReviews. It never denies a request, and after an error an object is admitted as is."""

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

from sublet.adapters.cluster.kubernetes.heartbeats import heartbeats_in
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path
from sublet.adapters.cluster.kubernetes.names import FIELD_MANAGER
from sublet.adapters.cluster.kubernetes.namespaces.selection import is_part_of_sublet
from sublet.controllers.framework.cluster import ClusterError
from sublet.servers.webhook import mutations
from sublet.servers.webhook.indexed_jobs import IndexedJobs
from sublet.servers.webhook.mistakes import mistakes_in
from sublet.servers.webhook.mutations import Mutation
from sublet.servers.webhook.namespaces import GatingNamespaces

log = logging.getLogger("sublet.webhook")

_LARGEST_REVIEW = 7 * 2**20
"""A review holds two objects, and the API server accepts none over 3 MiB."""

Hook = Callable[[Json], Awaitable[Mutation]]


@dataclass
class Hooks:
    """One method for each URL path. Each takes the `request` of an AdmissionReview."""

    connection: ApiConnection
    namespace: str
    """The namespace of the heartbeat Leases."""
    clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        self.namespaces = GatingNamespaces(self.connection, self.namespace)
        self._indexed_jobs = IndexedJobs(self.connection)

    async def own_pods(self, request: Json) -> Mutation:
        pod, namespace = request["object"], request["namespace"]
        selection = self.namespaces.selection_in(namespace, self.clock())
        is_sublets = namespace == self.namespace and is_part_of_sublet(pod)
        if selection is None or is_sublets or selection.pool_of(pod) is None:
            return Mutation()
        gate = mutations.add_gate(pod).patch if mutations.can_be_gated(pod) else []
        gang = await self._indexed_jobs.patch_for(namespace, pod)
        # Only a bare pod's author sees these. `workloads` warns the author of a template.
        return Mutation(gate + gang, [] if gang else mistakes_in(pod))

    async def workloads(self, request: Json) -> Mutation:
        return Mutation(warnings=mistakes_in(request["object"]))

    async def pods(self, request: Json) -> Mutation:
        name = mutations.deployment_of_new_pod(request["object"])
        if name is None or not await self._is_managed(request["namespace"], name):
            return Mutation()
        return mutations.add_gate(request["object"])

    async def scales(self, request: Json) -> Mutation:
        by_sublet = request["options"].get("fieldManager") == FIELD_MANAGER
        if by_sublet or not await self._is_managed(request["namespace"], request["name"]):
            return Mutation()
        return mutations.keep_replicas(request["oldObject"], request["object"])

    async def deployments(self, request: Json) -> Mutation:
        return mutations.guard_deployment(request["oldObject"], request["object"])

    async def heartbeats(self, request: Json) -> Mutation:
        # A webhook that cannot read Kubernetes gates no pod, so it must not pass for one that works.
        await heartbeats_in(self.connection, self.namespace)
        return mutations.stamp_lease(request["object"])

    async def _is_managed(self, namespace: str, deployment: str) -> bool:
        """With no failsafe running nobody would lift a gate, so the Deployment then counts as unmanaged."""
        if (found := await self.connection.if_found("GET", deployment_path(namespace, deployment))) is None:
            return False
        return mutations.is_gated_by_webhook(found) and any(
            each.is_alive(self.clock()) for each in await heartbeats_in(self.connection, self.namespace)
        )


async def serve(hooks: Hooks, listener: socket, tls: SSLContext) -> None:
    """Run until cancelled."""
    application = web.Application(client_max_size=_LARGEST_REVIEW)
    for hook in (
        hooks.own_pods,
        hooks.workloads,
        hooks.pods,
        hooks.deployments,
        hooks.scales,
        hooks.heartbeats,
    ):
        application.router.add_post(f"/{hook.__name__.replace('_', '-')}", _handler_of(hook))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=3)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        log.info("Listening on port %d.", listener.getsockname()[1])
        await hooks.namespaces.run()
    finally:
        await runner.cleanup()


def _handler_of(hook: Hook) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(call: web.Request) -> web.Response:
        try:
            request = orjson.loads(await call.read())["request"]
            response = {"uid": request["uid"], "allowed": True}
            mutation = await hook(request)
            response["warnings"] = mutation.warnings
        except (orjson.JSONDecodeError, KeyError, TypeError, AttributeError):
            return web.Response(
                status=HTTPStatus.BAD_REQUEST, text="This is no AdmissionReview for this path.\n"
            )
        except ClusterError as error:
            log.warning("Admitted an object unchanged, because Kubernetes cannot be read: %s", error)
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text="Cannot read Kubernetes.\n")
        if mutation.patch:
            patch = base64.b64encode(orjson.dumps(mutation.patch)).decode()
            response |= {"patchType": "JSONPatch", "patch": patch}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle
