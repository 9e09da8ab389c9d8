"""Keeps each namespace's mark true to the policy, and lets go the gated pods that nobody would admit."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.namespaces.marks import (
    NamespaceMark,
    marks_of,
    stop_gating,
    write_mark,
)
from sublet.adapters.cluster.kubernetes.namespaces.release import hand_back_namespace, sweep
from sublet.adapters.cluster.kubernetes.namespaces.selection import NamespaceSelection
from sublet.api.policy import Policy
from sublet.controllers.workloads.deployments.ownership import HAND_BACK_AFTER_S

log = logging.getLogger("sublet.failsafe")

SWEEP_EVERY_S = HAND_BACK_AFTER_S
"""A sweep lists every pod that waits, so it is rarer than the failsafe's other work."""


@dataclass
class NamespaceKeeper:
    connection: ApiConnection
    installation: str
    policy_in_force: Callable[[], Policy | None]
    """Returns `None` unless this process's actuator is the one that decides."""
    is_outage: Callable[[], bool]
    trying: Callable[[str], AbstractContextManager[None]]
    clock: Callable[[], float]
    _marks: dict[str, NamespaceMark] = field(default_factory=dict, init=False)
    _sweep_at: dict[str, float] = field(default_factory=dict, init=False)
    _outage_sweep_at: float = field(default=0, init=False)
    _has_listed: bool = field(default=False, init=False)

    async def mark(self) -> None:
        if (policy := self.policy_in_force()) is None:
            self._marks, self._sweep_at, self._has_listed = {}, {}, False
            return
        if self._has_listed and not (self._marks or policy.selector_pools_in):
            return
        found, marks = await marks_of(self.connection, self.installation), {}
        for name in sorted(found.keys() | policy.selector_pools_in.keys()):
            selection, released = NamespaceSelection.of(policy, name), name in found and found[name].released
            gates = bool(selection.pools) and not released
            marks[name] = mark = NamespaceMark(self.installation, selection, gates, released)
            if mark != found.get(name):
                with self.trying(f"mark the namespace {name}"):
                    await write_mark(self.connection, name, mark)
                    log.info(
                        "The webhook %s pods in %s.", "gates the selected" if gates else "gates no", name
                    )
        # A Pool that is deleted and applied again returns before the sweep, so its pods keep waiting.
        kept = {name: at for name, at in self._sweep_at.items() if marks.get(name) == self._marks[name]}
        self._marks, self._sweep_at = marks, dict.fromkeys(marks, self.clock() + SWEEP_EVERY_S) | kept
        self._has_listed = True

    async def let_go(self) -> None:
        if self.is_outage():
            if self.clock() >= self._outage_sweep_at:
                marks = await marks_of(self.connection, self.installation)
                self._outage_sweep_at = self.clock() + SWEEP_EVERY_S
                await self._let_all_go(marks)
            return
        for name in list(self._sweep_at):
            if self._sweep_at.get(name, float("inf")) <= self.clock():
                self._sweep_at[name] = self.clock() + SWEEP_EVERY_S
                with self.trying(f"let the pods of {name} go that no Pool has"):
                    await self._let_strays_go(name, self._marks[name].selection)

    async def leave(self) -> None:
        """Spare new pods the wait for a webhook that may have stopped too. Gated pods keep their places."""
        for name, mark in (await marks_of(self.connection, self.installation)).items():
            if mark.gates:
                with self.trying(f"mark the namespace {name}"):
                    await stop_gating(self.connection, name)
                    log.warning("Gated pods in %s wait until Sublet is back, or for `sublet release`.", name)

    async def _let_strays_go(self, name: str, selection: NamespaceSelection) -> None:
        policy = self.policy_in_force()
        if policy is None or selection.has_every_pod or NamespaceSelection.of(policy, name) != selection:
            return

        def is_stray(pod: Json) -> bool:
            latest = self._marks[name].selection if name in self._marks else selection
            return latest.may_have(pod) and latest.pool_of(pod) is None

        if selection.pools:
            count = (await sweep(self.connection, name, is_stray)).let_go
        else:
            count = await hand_back_namespace(self.connection, name, is_stray)
        if count:
            log.info("Let %d gated pods of %s go, since no Pool has them.", count, name)

    async def _let_all_go(self, marks: dict[str, NamespaceMark]) -> None:
        """Every namespace stops gating first, so that no new pod waits for another namespace's sweep."""
        for name, mark in marks.items():
            if mark.gates and not any(pool.paused for pool in mark.selection.pools):
                with self.trying(f"mark the namespace {name}"):
                    await stop_gating(self.connection, name)
        for name, mark in marks.items():
            with self.trying(f"let the pods of {name} go"):
                await self._let_unpaused_go(name, mark.selection)

    async def _let_unpaused_go(self, name: str, selection: NamespaceSelection) -> None:
        def may_go(pod: Json) -> bool:
            pool = selection.pool_of(pod)
            return self.is_outage() and selection.may_have(pod) and not (pool and pool.paused)

        if count := (await sweep(self.connection, name, may_go)).let_go:
            log.warning("Let %d gated pods of %s go, since no actuator decides.", count, name)
