"""The webhook's copy of the namespaces' marks and of the heartbeats, so that a new pod costs no request."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.heartbeats import RENEW_EVERY_S, Heartbeat, read_heartbeat
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import NAMESPACES_PATH, leases_path
from sublet.adapters.cluster.kubernetes.names import HEARTBEAT, INSTALLATION
from sublet.adapters.cluster.kubernetes.namespaces.marks import NamespaceMark, read_mark
from sublet.adapters.cluster.kubernetes.namespaces.selection import NamespaceSelection
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.replication import apply_delta

log = logging.getLogger("sublet.webhook")

T = TypeVar("T")


class GatingNamespaces:
    def __init__(self, connection: ApiConnection, home: str) -> None:
        self._connection = connection
        self._home = home
        self._marks: dict[str, NamespaceMark] = {}
        self._heartbeats: dict[str, Heartbeat] = {}

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow(NAMESPACES_PATH, INSTALLATION, read_mark, self._marks))
            leases = leases_path(self._home)
            tasks.create_task(self._follow(leases, HEARTBEAT, read_heartbeat, self._heartbeats))

    def selection_in(self, namespace: str, time: float) -> NamespaceSelection | None:
        """Return `None` unless the namespace gates, and a failsafe runs that would lift the gate."""
        if (mark := self._marks.get(namespace)) is None or not mark.gates or mark.released:
            return None
        ours = (each for each in self._heartbeats.values() if each.installation == mark.installation)
        return mark.selection if any(each.is_alive(time) for each in ours) else None

    async def _follow(self, path: str, label: str, read: Callable[[Json], T], rows: dict[str, T]) -> NoReturn:
        last_error = ""

        def listed(objects: dict[str, T]) -> None:
            nonlocal last_error
            last_error = ""
            rows.clear()
            rows.update(objects)

        def changed(key: str, row: T | None) -> None:
            apply_delta(rows, {key: row})

        while True:
            try:
                await Reflector(self._connection, path, read, listed, changed, label_selector=label).run()
            except ClusterError as error:
                # The last copy stays in use, since without fresh heartbeats it soon gates nothing.
                if last_error != (last_error := str(error)):
                    log.warning("Cannot follow which pods to gate: %s", error)
            await asyncio.sleep(RENEW_EVERY_S)
