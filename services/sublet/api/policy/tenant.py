"""The Tenant resource: a team's reservation, and its terms for lending and borrowing."""

from typing import Annotated, Literal

from pydantic import Field

from sublet.api.policy.base import Count, Object, ObjectName, QuotaAmounts, Spec
from sublet.api.policy.windows import TimeWindow
from sublet.api.units import Duration, Memory, Name, Quantities

ServiceAccount = Annotated[str, Field(pattern=r"^[-a-z0-9]+/[-a-z0-9.]+$", examples=["team-a/portal"])]


class Window(TimeWindow):
    reserved: QuotaAmounts
    """The reservation while the window is open. It replaces the tenant's whole `reserved`."""


class TenantSpec(Spec):
    grid: ObjectName | None = None
    """The name of the tenant's Grid. It is needed only when there are several. The default is its
    department's."""
    parent: ObjectName | None = None
    """The name of the Tenant that is this one's department. A department has no pools, and its `reserved`
    includes that of its children."""
    reserved: QuotaAmounts = {}
    """The resources that are guaranteed to the tenant. Others may borrow them while they are idle. A resource
    that is not listed is not reserved. All reservations together must fit the grid's capacity."""
    cores: Count | None = None
    """Overrides `reserved.cpu` while no window of `schedule` is open. `kubectl scale` sets this field."""
    schedule: Annotated[tuple[Window, ...], Field(max_length=50)] = ()
    """Windows with another reservation. If several are open, the first in the list applies."""
    namespaces: tuple[ObjectName, ...] | None = None
    """The namespaces that may hold its Pools. The default is those of its first Pools, as its status
    shows."""
    tokens: tuple[Name, ...] | None = None
    """The tokens that the tenant's tasks and pools may carry. By default, any token is allowed."""
    weight: float = Field(1, ge=0.001, le=1e6)
    """The tenant's share of spare capacity, relative to the weights of other borrowers."""
    borrow_limit: QuotaAmounts = {}
    """The most that the tenant may hold beyond its reservation."""
    lend_limit: QuotaAmounts = {}
    """The most of the tenant's reservation that other tenants may borrow."""
    grace: Duration | None = None
    """How much notice borrowers get when this tenant reclaims capacity. The default is that of its nearest
    department that has one, or else the Grid's."""
    queue: Literal["external", "sublet"] = "external"
    """Who hands tasks to workers: the application's own queue, or Sublet's gateway."""
    own_topic: bool = False
    """Whether the tenant's events come from the topic `sublet.tenant.NAME`, and no longer from the shared
    topics. One Kafka ACL then decides who speaks for the tenant, and its backlog delays nobody else."""
    lease: Annotated[Duration, Field(ge=1)] = 30
    """In Sublet's queue, how long a worker may be silent before its tasks are queued again."""
    submitters: tuple[ServiceAccount, ...] = ()
    """The service accounts, as `namespace/name`, that may act for the tenant at the gateway, besides its own
    workers. An account that another tenant's pool runs as is not admitted."""
    task_expiry: Annotated[Duration, Field(gt=0)] = 7 * 86400
    """A task with no event for this long ends as `expired`, so make this longer than any wait or run. In
    Sublet's queue, a task expires only while no task runs in its pool."""
    max_open_tasks: Annotated[Count, Field(ge=1)] = 5_000_000
    """The most tasks that may wait or run at once. Further ones are refused as `TooManyTasks`."""
    max_open_bytes: Annotated[Memory, Field(gt=0)] = 384 * 2**20
    """The most memory that its open tasks may take in the ledger, such as `384Mi`. A task takes about 350
    bytes and its payload. Further ones are refused as `TooManyBytes`."""
    max_placed_tasks: Annotated[Count, Field(ge=1)] = 10_000
    """The most tasks that may wait for a placement at once, since the scaler and the reserver look at each.
    Further ones are refused as `TooManyPlacements`."""

    def may_use(self, token: str | None) -> bool:
        return token is None or self.tokens is None or token in self.tokens

    @property
    def outside_windows(self) -> Quantities:
        return self.reserved if self.cores is None else self.reserved | {"cpu": self.cores}

    @property
    def override(self) -> str | None:
        """A warning if `cores` hides a different `reserved.cpu`, as happens after `kubectl scale`."""
        if self.cores is None or (written := self.reserved.get("cpu", self.cores)) == self.cores:
            return None
        return (
            f"spec.cores ({self.cores}), which kubectl scale sets, overrides spec.reserved.cpu "
            f"({written:.15g}). Remove spec.cores to put spec.reserved.cpu in force."
        )

    @property
    def reservations(self) -> list[Quantities]:
        """Every reservation that is written, with or without a window."""
        return [self.outside_windows, *(window.reserved for window in self.schedule)]

    @property
    def reserved_at_most(self) -> Quantities:
        return greatest_of(self.reservations)


def greatest_of(reservations: list[Quantities]) -> Quantities:
    return {name: max(r.get(name, 0) for r in reservations) for each in reservations for name in each}


class Tenant(Object):
    """A team or an application with a reservation in one grid."""

    kind: Literal["Tenant"]
    spec: TenantSpec = TenantSpec()
