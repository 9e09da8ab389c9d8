"""`sublet release`, which ends Sublet's control of Deployments and nodes. It needs only Kubernetes."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.errors import CommandError
from sublet.cli.shared.options import env_option, flag, kubeconfig_option, namespaced, require_cluster

if TYPE_CHECKING:
    from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection


@click.command()
@click.argument("pools", metavar="[[NAMESPACE/]POOL]...", nargs=-1)
@click.option(
    "--deployment",
    "deployments",
    type=namespaced,
    metavar="NAMESPACE/NAME",
    multiple=True,
    help="Release this Deployment, if its Pool is not an object in the cluster. May be repeated.",
)
@flag(
    "--all",
    "everything",
    help="Release every Deployment that Sublet controls, remove all placeholders, and imply --locks.",
)
@flag(
    "--uninstall",
    help="With --all, once Sublet has stopped: leave no label on Deployments, and delete its Leases.",
)
@flag("--locks", help="Remove Sublet's taints from all held and full nodes.")
@kubeconfig_option
@env_option(
    "--namespace", help="Sublet's namespace, for --uninstall. The default is the pod's or the context's."
)
def release(
    pools: tuple[str, ...],
    deployments: tuple[tuple[str, str], ...],
    everything: bool,
    uninstall: bool,
    locks: bool,
    kubeconfig: Path | None,
    namespace: str | None,
) -> None:
    """Give up control of pools' Deployments, and leave their workers running.

    This works whether Sublet's services are up or down, and is safe to repeat. If they are up, they will lock
    the nodes of open holds again, and recreate the placeholders.
    """
    named = bool(pools or deployments)
    if (everything and named) or not (everything or named or locks):
        raise click.UsageError("Either name pools or Deployments, or give --all or --locks.")
    if uninstall and not everything:
        raise click.UsageError("--uninstall goes with --all.")
    require_cluster(kubeconfig)

    import asyncio

    from sublet.adapters.cluster.kubernetes.heartbeats import heartbeats_in, remove_heartbeat
    from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
    from sublet.adapters.cluster.kubernetes.http.credentials import own_namespace
    from sublet.adapters.cluster.kubernetes.write.placeholders import remove_all_placeholders
    from sublet.controllers.framework.cluster import ClusterError

    failures: list[str] = []

    async def hand_back() -> None:
        connection = await ApiConnection.open(kubeconfig)
        try:
            if everything or named:
                failures.extend(await _release(connection, pools, deployments, labelled=not uninstall))
            if everything or locks:
                failures.extend(await _unlock(connection))
            if everything:
                for name in await remove_all_placeholders(connection):
                    click.echo(f"The placeholders of Deployment {name} are removed.")
            if uninstall:
                home = namespace or own_namespace(kubeconfig) or "default"
                for heartbeat in await heartbeats_in(connection, home):
                    await remove_heartbeat(connection, home, heartbeat.name)
        finally:
            await connection.close()

    try:
        asyncio.run(hand_back())
    except ClusterError as error:
        failures.append(str(error))
    if failures:
        raise CommandError("\n".join(failures))


async def _release(
    connection: ApiConnection, pools: Iterable[str], deployments: Iterable[tuple[str, str]], *, labelled: bool
) -> list[str]:
    """Returns the errors. A Deployment that fails does not keep the others from being released."""
    from sublet.adapters.cluster.kubernetes.deployments import release as kubernetes
    from sublet.adapters.cluster.kubernetes.names import RELEASED
    from sublet.controllers.framework.cluster import ClusterError

    named = [*deployments, *[await kubernetes.deployment_of(connection, pool) for pool in pools]]
    targets = dict.fromkeys(named or await kubernetes.taken_over(connection))
    failures = []
    release_one = kubernetes.release if labelled else kubernetes.hand_back
    for namespace, name in targets:
        try:
            replicas = await release_one(connection, namespace, name)
        except ClusterError as error:
            failures.append(f"Could not release Deployment {namespace}/{name}: {error}")
        else:
            click.echo(f"Deployment {namespace}/{name} is released, with replicas at {replicas}.")
    if not targets:
        click.echo("No Deployment has Sublet's gate.")
    elif labelled and not failures:
        namespace, name = next(iter(targets)) if len(targets) == 1 else ("NAMESPACE", "NAME")
        click.echo(f"To undo this: kubectl label -n {namespace} deployment {name} {RELEASED}-")
    return failures


async def _unlock(connection: ApiConnection) -> list[str]:
    from sublet.adapters.cluster.kubernetes.write.calls import perform
    from sublet.adapters.cluster.kubernetes.write.taints import locked_nodes
    from sublet.controllers.framework.cluster import Lock, TaintFull

    names = await locked_nodes(connection)
    failures = []
    for name in names:
        answers = [await perform(connection, call) for call in (Lock(name, None), TaintFull(name, False))]
        if refusals := [answer.detail for answer in answers if answer.outcome == "failed"]:
            failures.append(f"Could not unlock node {name}: {refusals[0]}")
        else:
            click.echo(f"Node {name} is unlocked.")
    if not names:
        click.echo("No node has Sublet's lock.")
    return failures
