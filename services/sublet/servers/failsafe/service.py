"""The failsafe's loop. Any number of failsafes may run at once, without leader election."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes import heartbeats
from sublet.adapters.cluster.kubernetes.deployments.gate import remove_gate
from sublet.adapters.cluster.kubernetes.heartbeats import Heartbeat
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.namespaces.marks import marks_of
from sublet.adapters.cluster.kubernetes.read.objects import read_deployment
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.controller import STALE_AFTER_S, WebhookState
from sublet.servers.failsafe.actuator_link import ActuatorLink
from sublet.servers.failsafe.namespaces import NamespaceKeeper
from sublet.servers.failsafe.replacements import deployments_of, record_workers, replace_lost_workers
from sublet.servers.failsafe.statuses import report_outage

log = logging.getLogger("sublet.failsafe")

OUTAGE_AFTER_S = 30
"""Longer than a leader election takes."""
LET_GO_AFTER_S = 30
"""How long this process watches an outage before it lets a tenant's own pods go, which cannot be undone.

When Kubernetes or all of Sublet comes back, an actuator has this long to take up their queue again.
"""
MISSES_UNTIL_DOWN = 3
"""The webhook counts as down after this many heartbeats in a row have not passed through it."""
_FORGET_AFTER_S = 120
"""How long after its last renewal the Lease of a crashed process is deleted."""
_LAST_ROUND_S = 10


def installation_named(topic_prefix: str) -> str:
    """A label value that tells apart the installations on one cluster."""
    return hashlib.sha256(topic_prefix.encode()).hexdigest()[:16]


@dataclass
class Failsafe:
    connection: ApiConnection
    namespace: str
    """The namespace of the heartbeat Leases."""
    installation: str
    writes_statuses: bool
    """Whether the policy is in the cluster, and not in a file."""
    link: ActuatorLink = field(default_factory=ActuatorLink)
    clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        self._name = f"sublet-{secrets.token_hex(6)}"
        self._misses = 0
        self._has_reached_webhook = False
        self._decided_at = 0.0
        """When the actuator of any process last made a decision."""
        self._guarding_since = self.clock()
        """Since when an actuator has had the chance to lead, counting processes that have crashed."""
        self._is_outage = False
        self._outage_seen_at: float | None = None
        """Since when every round has found an outage."""
        self._last_errors: dict[str, str] = {}
        self.namespaces = NamespaceKeeper(
            self.connection,
            self.installation,
            self._policy_in_force,
            self._is_long_outage,
            self._trying,
            self.clock,
        )

    async def run(self) -> None:
        """Run until cancelled. The heartbeat has its own task, so that a long round cannot let it expire."""
        log.info("Running, with the Lease %s/%s.", self.namespace, self._name)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat("renew its Lease", self.beat))
                tasks.create_task(self._repeat("guard against an outage", self.guard))
                tasks.create_task(self._repeat("mark namespaces", self._mark, self.link.has_news))
                tasks.create_task(self._repeat("let gated pods go", self.namespaces.let_go))
        finally:
            try:
                with self._trying("stop cleanly"):
                    await asyncio.wait_for(self.leave(), _LAST_ROUND_S)
            except TimeoutError:
                log.warning(
                    "The failsafe's cleanup timed out. If pods stay at their gate, run `sublet release`."
                )

    async def is_needed(self) -> bool:
        """Whether any Deployment or namespace is known to depend on this installation."""
        with suppress(ClusterError):
            whose = self.connection, self.installation
            return bool(await deployments_of(*whose) or await marks_of(*whose))
        return False

    async def beat(self) -> None:
        heartbeat = Heartbeat(self._name, self.installation, self.clock(), self._decided_here_at())
        try:
            is_reached = await heartbeats.renew(self.connection, self.namespace, heartbeat)
        except StatusError as error:
            # With no Lease the webhook gates nothing. Other errors are transient, and change no template.
            if error.code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                self._note_webhook(is_reached=False)
            raise
        self._note_webhook(is_reached=is_reached)

    async def guard(self) -> None:
        try:
            await self._read_heartbeats()
        except ClusterError:
            self._outage_seen_at = None
            raise
        await self._record_counts()
        silent_since = self._decided_at or self._guarding_since
        if self.clock() <= max(silent_since, self._guarding_since) + OUTAGE_AFTER_S:
            if self._is_outage:
                log.info("The outage is over.")
            self._is_outage, self._outage_seen_at = False, None
            return
        if not self._is_outage:
            log.warning("No actuator has decided anything for %d s. Replacing lost workers.", OUTAGE_AFTER_S)
        self._is_outage, self._outage_seen_at = True, self._outage_seen_at or self.clock()
        await asyncio.gather(*map(self._replace, await deployments_of(self.connection, self.installation)))
        if self.writes_statuses:
            await report_outage(self.connection, silent_since, self.clock())

    async def leave(self) -> None:
        """The last process to stop leaves no worker behind a gate that nobody would lift."""
        await heartbeats.remove_heartbeat(self.connection, self.namespace, self._name)
        others = await self._read_heartbeats()
        await self._record_counts()
        if not any(each.is_alive(self.clock()) for each in others):
            deployments = await deployments_of(self.connection, self.installation)
            await asyncio.gather(*map(self._replace, deployments), *map(self._end_fallback, deployments))
            await self.namespaces.leave()

    async def _mark(self) -> None:
        if self._is_outage and self._policy_in_force():
            # The other failsafes must learn that the outage is over, or they would undo the marks.
            await self.beat()
        await self.namespaces.mark()

    def _policy_in_force(self) -> Policy | None:
        """A deposed or stalled actuator still has its old policy, which must not be written."""
        decides = self._decided_here_at() >= max(self._decided_at, self.clock() - STALE_AFTER_S)
        return self.link.actuator.policy if self.link.actuator and decides else None

    def _is_long_outage(self) -> bool:
        seen_at = self._outage_seen_at
        return (
            seen_at is not None and seen_at + LET_GO_AFTER_S <= self.clock() and not self._policy_in_force()
        )

    async def _read_heartbeats(self) -> list[Heartbeat]:
        """Return the heartbeats of this installation's other processes, and delete stale Leases."""
        leases = await heartbeats.heartbeats_in(self.connection, self.namespace)
        leases = [each for each in leases if each.name != self._name]
        others = [each for each in leases if each.installation == self.installation]
        self._decided_at = max([self._decided_at, self._decided_here_at(), *(h.decided_at for h in others)])
        self._guarding_since = min([self._guarding_since, *(each.renewed_at for each in others)])
        for each in leases:
            if each.renewed_at + _FORGET_AFTER_S < self.clock():
                await heartbeats.remove_heartbeat(self.connection, self.namespace, each.name)
        return others

    async def _record_counts(self) -> None:
        """A deposed actuator still has its old counts, which must not be written."""
        if (actuator := self.link.actuator) is None or actuator.decided_at < self._decided_at:
            return
        for deployment, count in actuator.unrecorded():
            with self._trying(f"label Deployment {deployment.namespace}/{deployment.name}"):
                await record_workers(self.connection, self.installation, deployment, count)

    async def _replace(self, deployment: Json) -> None:
        with self._trying(f"replace the lost workers of {_title(deployment)}"):
            for pod in await replace_lost_workers(self.connection, deployment):
                log.info("Pod %s replaces a lost worker of %s.", pod, _title(deployment))

    async def _end_fallback(self, deployment: Json) -> None:
        if (seen := read_deployment(deployment)).gated_by == "both":
            with self._trying(f"take the gate out of {_title(deployment)}"):
                await remove_gate(self.connection, seen.namespace, seen.name)

    def _decided_here_at(self) -> float:
        return self.link.actuator.decided_at if self.link.actuator else 0

    def _note_webhook(self, *, is_reached: bool) -> None:
        if is_reached and (self._misses >= MISSES_UNTIL_DOWN or not self._has_reached_webhook):
            log.info("The API server reaches the webhook.")
        self._misses = 0 if is_reached else self._misses + 1
        self._has_reached_webhook |= is_reached
        if self._misses == MISSES_UNTIL_DOWN and self._has_reached_webhook:
            log.warning("The API server no longer reaches the webhook. Pod templates get the gate meanwhile.")
        self.link.set_webhook_state(
            WebhookState("up" if is_reached else "unsure" if self._misses < MISSES_UNTIL_DOWN else "down")
        )

    async def _repeat(
        self, what: str, work: Callable[[], Awaitable[None]], sooner: asyncio.Event | None = None
    ) -> None:
        sooner = sooner or asyncio.Event()
        while True:
            sooner.clear()
            with self._trying(what):
                await work()
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeats.RENEW_EVERY_S):
                    await sooner.wait()

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        """Log a failure once and carry on, so that it blocks no other work."""
        try:
            yield
        except ClusterError as error:
            if self._last_errors.get(what) != str(error):
                log.warning("Cannot %s: %s", what, error)
            self._last_errors[what] = str(error)
        else:
            self._last_errors.pop(what, None)


def _title(deployment: Json) -> str:
    return "Deployment {namespace}/{name}".format_map(deployment["metadata"])
