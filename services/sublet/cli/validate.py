"""`sublet validate`."""

from pathlib import Path

import click

from sublet.cli.options import FILE, reading_files, time


@click.command()
@click.argument("files", metavar="POLICY...", nargs=-1, required=True, type=FILE)
@click.option(
    "--start", type=time, help="When the year begins in which schedules are checked. The default is now."
)
def validate(files: tuple[Path, ...], start: float | None) -> None:
    """Check policy files, taken together as one policy, and that their schedules never overbook a grid."""
    from time import time as now

    from sublet.contract.schedule import overbooked_in_a_year
    from sublet.files.policy import read_policy

    with reading_files():
        policy = read_policy(*files, check=lambda policy: overbooked_in_a_year(policy, start or now()))
    counts = {"grid": len(policy.grids), "tenant": len(policy.tenants), "pool": len(policy.pools)}
    if policy.headrooms:
        counts = (counts if policy.grids else {}) | {"headroom": len(policy.headrooms)}
    click.echo("Valid: " + ", ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in counts.items()) + ".")
