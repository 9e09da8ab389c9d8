"""The kind of workload of a Pool that has a `selector`."""

from collections.abc import Callable

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.store import Store
from sublet.controllers.workloads.interface import WorkloadDriver, WorkloadKind
from sublet.controllers.workloads.own_pods.admissions import Admissions
from sublet.controllers.workloads.own_pods.gangs import GangAdmissions
from sublet.controllers.workloads.own_pods.webhook_watch import WebhookWatch


class OwnPodsDriver(WorkloadDriver):
    def __init__(self, cache: Cache, store: Store, refresh_statuses: Callable[[], None]) -> None:
        self._webhook = WebhookWatch(cache, refresh_statuses)
        super().__init__([Admissions(cache), GangAdmissions(cache), self._webhook])

    def lacks_webhook(self, pool: str) -> bool:
        return self._webhook.is_lost


OWN_PODS = WorkloadKind(
    target_kind="Pod",
    one_task_per_pod=True,
    admits_gated_pods=True,
    has_rollouts=False,
    targets_in=lambda delta: {},
    target_of=lambda pod: None,
    driver=OwnPodsDriver,
)
