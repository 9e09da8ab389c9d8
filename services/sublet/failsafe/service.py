"""The failsafe's loop. Any number may run at once, and none needs to lead."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sublet.cluster.kubernetes.connection import Connection, Json, StatusError
from sublet.cluster.kubernetes.gate import remove_gate
from sublet.cluster.kubernetes.heartbeats import (
    RENEW_EVERY_S,
    Heartbeat,
    heartbeats_in,
    remove_heartbeat,
    renew,
)
from sublet.cluster.kubernetes.reading import read_deployment
from sublet.cluster.port import ClusterError
from sublet.failsafe.replacements import deployments_of, record_workers, replace_lost_workers
from sublet.failsafe.statuses import report_outage
from sublet.frame.core import Webhook
from sublet.runtime.actuator_link import ActuatorLink

log = logging.getLogger("sublet.failsafe")

OUTAGE_AFTER_S = 30
"""Longer than a change of leader takes."""
MISSES_UNTIL_DOWN = 3
"""Of heartbeats in a row that do not pass through the webhook."""
_FORGET_AFTER_S = 120
"""When the Lease of a process that crashed is deleted."""
_LAST_ROUND_S = 5


def installation_named(topic_prefix: str) -> str:
    """A label value that tells apart the installations on one cluster."""
    return hashlib.sha256(topic_prefix.encode()).hexdigest()[:16]


@dataclass
class Failsafe:
    connection: Connection
    namespace: str
    """Where the Leases are."""
    installation: str
    writes_statuses: bool
    """Whether the policy is in the cluster, and not in a file."""
    link: ActuatorLink = field(default_factory=ActuatorLink)
    clock: Callable[[], float] = time.time

    def __post_init__(self) -> None:
        self._name = f"sublet-{secrets.token_hex(6)}"
        self._misses = 0
        self._has_met_webhook = False
        self._decided_at = self.clock()
        """By any actuator. The start counts as such a time, to give one the chance to lead."""
        self._is_outage = False
        self._troubles: dict[str, str] = {}

    async def run(self) -> None:
        """Until cancelled. The heartbeat has a task of its own, so that a long round cannot let it expire."""
        log.info("Running, with the Lease %s/%s.", self.namespace, self._name)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat("renew its Lease", self.beat))
                tasks.create_task(self._repeat("guard against an outage", self.look))
        finally:
            with suppress(ClusterError, TimeoutError):
                async with asyncio.timeout(_LAST_ROUND_S):
                    await self.leave()

    async def is_needed(self) -> bool:
        """Whether any Deployment is known to depend on this installation."""
        with suppress(ClusterError):
            return bool(await deployments_of(self.connection, self.installation))
        return False

    async def beat(self) -> None:
        heartbeat = Heartbeat(self._name, self.installation, self.clock(), self._decided_here_at())
        try:
            is_reached = await renew(self.connection, self.namespace, heartbeat)
        except StatusError:
            self._note_webhook(is_reached=False)
            raise
        self._note_webhook(is_reached=is_reached)

    async def look(self) -> None:
        await self._catch_up()
        if self.clock() <= self._decided_at + OUTAGE_AFTER_S:
            if self._is_outage:
                log.info("The outage is over.")
            self._is_outage = False
            return
        if not self._is_outage:
            log.warning("No actuator has decided anything for %d s. Replacing lost workers.", OUTAGE_AFTER_S)
        self._is_outage = True
        for deployment in await deployments_of(self.connection, self.installation):
            await self._try(f"replace the workers of {_title(deployment)}", self._replace(deployment))
        if self.writes_statuses:
            await report_outage(self.connection, self._decided_at, self.clock())

    async def leave(self) -> None:
        """The last process to stop leaves no worker behind a gate that nobody would lift."""
        await remove_heartbeat(self.connection, self.namespace, self._name)
        if any(each.is_alive(self.clock()) for each in await self._catch_up()):
            return
        for deployment in await deployments_of(self.connection, self.installation):
            await self._try(f"let go of {_title(deployment)}", self._open_up(deployment))

    async def _catch_up(self) -> list[Heartbeat]:
        """Learn when an actuator last decided, and record its counts if it is this process's."""
        others = []
        for each in await heartbeats_in(self.connection, self.namespace):
            if each.renewed_at + _FORGET_AFTER_S < self.clock():
                await remove_heartbeat(self.connection, self.namespace, each.name)
            elif each.installation == self.installation and each.name != self._name:
                others.append(each)
        here, elsewhere = self._decided_here_at(), max((each.decided_at for each in others), default=0)
        self._decided_at = max(self._decided_at, here, elsewhere)
        for deployment, count in (
            self.link.actuator.unrecorded() if self.link.actuator and here > elsewhere else ()
        ):
            recording = record_workers(self.connection, self.installation, deployment, count)
            await self._try(f"label Deployment {deployment.namespace}/{deployment.name}", recording)
        return others

    async def _replace(self, deployment: Json) -> None:
        for pod in await replace_lost_workers(self.connection, deployment):
            log.info("Pod %s replaces a lost worker of %s.", pod, _title(deployment))

    async def _open_up(self, deployment: Json) -> None:
        if (seen := read_deployment(deployment)).gated_by == "both":
            await remove_gate(self.connection, seen.namespace, seen.name)
        await self._replace(deployment)

    def _decided_here_at(self) -> float:
        return self.link.actuator.decided_at if self.link.actuator else 0

    def _note_webhook(self, *, is_reached: bool) -> None:
        if is_reached and (self._misses >= MISSES_UNTIL_DOWN or not self._has_met_webhook):
            log.info("The API server reaches the webhook.")
        self._misses = 0 if is_reached else self._misses + 1
        self._has_met_webhook |= is_reached
        if self._misses == MISSES_UNTIL_DOWN and self._has_met_webhook:
            log.warning("The API server no longer reaches the webhook. Pod templates get the gate meanwhile.")
        self.link.tell(
            Webhook("up" if is_reached else "unsure" if self._misses < MISSES_UNTIL_DOWN else "down")
        )

    async def _repeat(self, what: str, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._try(what, work())
            await asyncio.sleep(RENEW_EVERY_S)

    async def _try(self, what: str, work: Awaitable[None]) -> None:
        """A failure is logged once, and keeps nothing else from being done."""
        try:
            await work
        except ClusterError as error:
            if self._troubles.get(what) != str(error):
                log.warning("Cannot %s: %s", what, error)
            self._troubles[what] = str(error)
        else:
            self._troubles.pop(what, None)


def _title(deployment: Json) -> str:
    return "Deployment {namespace}/{name}".format_map(deployment["metadata"])
