"""The kinds of object that only tests put into the simulated API server."""

from dataclasses import replace

from sublet.adapters.cluster.simulated.objects import ObjectStore, put_object
from sublet.controllers.framework.cluster import (
    BlockingBudget,
    ClusterDelta,
    PodRejection,
    VolumeClaim,
    WarningEvent,
)


class ExtendedStore(ObjectStore):
    def __init__(self) -> None:
        super().__init__()
        self.rejections: dict[str, PodRejection] = {}
        self.claims: dict[str, VolumeClaim] = {}
        self.budgets: dict[str, BlockingBudget] = {}
        self.warnings: dict[str, WarningEvent] = {}

    def put_claim(self, key: str, claim: VolumeClaim | None) -> None:
        put_object(self.claims, self._unseen[-1].claims, key, claim)

    def put_budget(self, key: str, budget: BlockingBudget | None) -> None:
        put_object(self.budgets, self._unseen[-1].budgets, key, budget)

    def put_warning(self, key: str, warning: WarningEvent | None) -> None:
        put_object(self.warnings, self._unseen[-1].warnings, key, warning)

    def put_rejection(self, key: str, rejection: PodRejection) -> None:
        self.rejections[key] = self._unseen[-1].rejections[key] = rejection

    def everything(self) -> ClusterDelta:
        return replace(
            super().everything(),
            rejections=dict(self.rejections),
            claims=dict(self.claims),
            budgets=dict(self.budgets),
            warnings=dict(self.warnings),
        )
