"""`sublet validate`, which checks policy files without a cluster."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.options import FILE, time

if TYPE_CHECKING:
    from sublet.api.policy import Policy, Tenant


@click.command()
@click.argument("files", metavar="POLICY...", nargs=-1, required=True, type=FILE)
@click.option("--start", type=time, help="Check schedules for a year from this time, and not from now.")
def validate(files: tuple[Path, ...], start: float | None) -> None:
    """Check policy files together as one policy, including that no schedule overbooks a grid."""
    from time import time as now

    from sublet.adapters.files.policy import read_policy
    from sublet.api.policy.overbooking import overbooked_by_schedules
    from sublet.api.policy.shadowing import shadowed_pools

    policy = read_policy(*files, check=lambda policy: overbooked_by_schedules(policy, start or now()))
    known = {name.partition("@")[0] for grid in policy.grids for name in grid.spec.capacity}
    known.update(name for pool in policy.pools for name in pool.spec.worker.requests)
    for tenant in policy.tenants:
        for warning in (*_warnings(tenant, policy), *_misspelt_resources(tenant, known)):
            click.echo(f"Warning: Tenant {tenant.name}: {warning}", err=True)
    for pool, warning in shadowed_pools(policy):
        click.echo(f"Warning: Pool {pool.metadata.namespace}/{pool.name}: {warning}", err=True)
    counts = {"grid": len(policy.grids), "tenant": len(policy.tenants), "pool": len(policy.pools)}
    if policy.headrooms:
        counts = (counts if policy.grids else {}) | {"headroom": len(policy.headrooms)}
    click.echo("Valid: " + ", ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in counts.items()) + ".")


def _warnings(tenant: Tenant, policy: Policy) -> Iterator[str]:
    if override := tenant.spec.override:
        yield override
    namespaces = sorted({pool.metadata.namespace for pool in policy.pools_of[tenant.name]})
    if tenant.spec.namespaces is None and len(namespaces) > 1:
        yield (
            "A cluster binds it to the namespaces of its first Pools, and refuses any that come later. "
            f"To allow them in any order, set spec.namespaces to [{', '.join(namespaces)}]."
        )


def _misspelt_resources(tenant: Tenant, known: set[str]) -> Iterator[str]:
    """Any name with a slash may be an extended resource, so a typing error in one is valid."""
    from sublet.api.validation import closest, did_you_mean

    names = (*tenant.spec.reserved_at_most, *tenant.spec.borrow_limit, *tenant.spec.lend_limit)
    for resource in sorted({name.partition("@")[0] for name in names} - known):
        if meant := closest(resource, known, likeness=0.85):
            yield f"No Grid's capacity or Pool's requests name {resource}.{did_you_mean(meant)}"
