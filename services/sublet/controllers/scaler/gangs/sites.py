"""The scaler's sites, stored and reported, and what the reserver has said of gangs and holds."""

from collections.abc import Iterable, Mapping
from itertools import count

from sublet.controllers.framework.cache import tenant_of
from sublet.controllers.framework.controller import Remark
from sublet.controllers.framework.gangs import Delay, ReserverReport, Site
from sublet.controllers.framework.messages import PlanReport
from sublet.controllers.framework.store import Store


class Sites:
    def __init__(self, store: Store) -> None:
        self.of = store.table("sites", Site)
        self.claims = store.table("gang-claims", list[tuple[str, float]])
        """By gang, each node and time that it has booked, so that a restart does not restart a grace."""
        self.owed_until = store.table("owed", float)
        """By tenant. Whoever has had more than its share waits as long again before the next such turn."""
        self.matches: dict[str, dict[str, float]] = {}
        self.matches_version = 0
        self.grants: dict[str, str | None] = {}
        self._delays: dict[str, Delay] = {}
        self._reported_delays: dict[str, Delay] = {}
        self._before: dict[str, Site | None] = {}
        self._numbers = count(1)

    def new_id(self, time: float) -> str:
        # The time keeps them apart across restarts.
        return f"{int(time * 1000):011x}-{next(self._numbers)}"

    def put(self, key: str, site: Site) -> None:
        if site != self.of.get(key):
            self._before.setdefault(key, self.of.get(key))
            self.of[key] = site

    def drop(self, key: str, time: float) -> None:
        self._before.setdefault(key, site := self.of.pop(key))
        if site.beyond_share and site.seated:
            self.owed_until[tenant_of(key)] = max(
                time + (time - site.at), self.owed_until.get(tenant_of(key), 0)
            )

    def keep_only(self, pools: Iterable[str], gangs: Iterable[str], time: float) -> None:
        known = set(pools)
        for key in [key for key, site in self.of.items() if site.gang.pool not in known]:
            self.drop(key, time)
        for key in self.claims.keys() - gangs:
            del self.claims[key]
        for tenant in [tenant for tenant, until in self.owed_until.items() if until < time]:
            del self.owed_until[tenant]

    def explain(self, by_grid: Iterable[Mapping[str, Delay]]) -> list[Remark]:
        """Note why gangs wait, and remark on each that has newly found no node."""
        before, self._delays = self._delays, {key: delay for each in by_grid for key, delay in each.items()}
        return [
            Remark(delay.reason, f"Task {key!r} waits. {delay.message}")
            for key, delay in self._delays.items()
            if delay.reason in ("NoNode", "NoMatch", "NoRoom") and delay != before.get(key)
        ]

    def hear(self, report: ReserverReport) -> None:
        self.matches_version += bool(report.full or report.matches)
        if report.full:
            self.matches, self.grants = {}, {}
        for select, changes in report.matches.items():
            known = self.matches.pop(select, {})
            if changes is not None:
                self.matches[select] = known
                for node, until in changes.items():
                    if until is None:
                        known.pop(node, None)
                    else:
                        known[node] = until
        self.grants = {key: site for key, site in (self.grants | report.grants).items() if site}

    def add_to(self, report: PlanReport) -> None:
        before, self._before = self._before, {}
        reported, self._reported_delays = self._reported_delays, self._delays
        if report.full:
            report.sites, report.delays = dict(self.of), dict(self._delays)
        elif before or reported or self._delays:
            report.sites = {key: self.of.get(key) for key, site in before.items() if site != self.of.get(key)}
            delays = dict.fromkeys(reported) | self._delays
            report.delays = {key: delay for key, delay in delays.items() if delay != reported.get(key)}
