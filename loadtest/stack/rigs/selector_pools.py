"""An installation whose tenants bring their own pods, with every service in one process as in the chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loadtest.stack.documents import document
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.topics import Json


@dataclass(frozen=True)
class SelectorLayout(Layout):
    """Each tenant has the pods whose label `app` is its name."""

    processes: Sequence[Sequence[str]] = (SERVICES,)

    @property
    def external_tenants(self) -> Sequence[str]:
        return ()

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        for tenant, cores in self.reserved.items():
            yield document("Tenant", tenant, reserved={"cpu": cores})
            yield document(
                "Pool", tenant, namespace, tenant=tenant, selector={"matchLabels": {"app": tenant}}
            )

    def workloads(self, namespace: str) -> Iterator[Json]:
        return iter(())
