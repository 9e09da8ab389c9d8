"""Makes way for the pods of a new template.

A Deployment waits for new pods to be available before it takes old ones, and a pool that has all its workers
gives new pods no seat. So the scaler retires outdated workers itself, and their room seats the new ones.
"""

import math

from sublet.cluster.port import Deployment
from sublet.frame.messages import Target
from sublet.frame.roster import Roster
from sublet.scaler.calendar import FOR_CLAIMS
from sublet.scaler.donors import Donors
from sublet.scaler.parts import Pool

AT_A_TIME = 0.25
"""The part of a pool that may be on its way out or in. So a template that never gets ready stops there."""


def is_rolling(target: Target | None) -> bool:
    return isinstance(target, Deployment) and target.rolling and target.gated


def retire_outdated(pool: Pool, roster: Roster, donors: Donors) -> None:
    """Idle workers go at once, and busy ones when they have finished. None goes if no new one could run."""
    if not (
        pool.rolling and pool.reach.ceiling and isinstance(target := roster.targets[pool.key], Deployment)
    ):
        return
    outdated, changing = [], 0
    for key, worker in pool.workers.items():
        if (member := roster.members.get(key)) is None or not target.outdates(member.pod):
            changing += not worker.ready
        elif worker.departure is None:
            outdated.append(worker)
        else:
            changing += worker.stage != "stuck"
    allowed = math.ceil(AT_A_TIME * len(pool.workers)) - changing
    for worker in sorted(
        outdated, key=lambda each: (each.busy, len(each.activity.tasks), each.activity.since)
    ):
        if allowed <= 0:
            return
        if donors.is_open(worker):
            allowed -= (
                donors.tell(worker, "Outdated")
                if worker.busy
                else donors.remove(worker, FOR_CLAIMS, "Outdated")
            )
