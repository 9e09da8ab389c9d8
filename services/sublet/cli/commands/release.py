"""The command that hands Deployments and nodes back. It needs only Kubernetes."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sublet.cli.shared.options import FILE, CommandError, env_option, namespaced, require_cluster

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
    help="For a pool that is not an object in the cluster. May be repeated.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Every gated Deployment, all placeholders, and --locks."
)
@click.option(
    "--uninstall",
    is_flag=True,
    help="With --all, once Sublet has stopped: add no label, and delete its Leases.",
)
@click.option("--locks", is_flag=True, help="Take Sublet's taints off all held and full nodes.")
@env_option("--kubeconfig", type=FILE, help="The default, inside a pod, is its service account.")
@env_option("--namespace", help="With --uninstall, Sublet's. The default is the pod's own, or the context's.")
def release(
    pools: tuple[str, ...],
    deployments: tuple[tuple[str, str], ...],
    everything: bool,
    uninstall: bool,
    locks: bool,
    kubeconfig: Path | None,
    namespace: str | None,
) -> None:
    """Hand pools' Deployments back, and leave their workers running.

    It works whether the services are up or down, and is safe to repeat. A running Sublet locks the nodes of
    its open holds again, and brings its placeholders back.
    """
    named = bool(pools or deployments)
    if (everything and named) or not (everything or named or locks):
        raise click.UsageError("Either name pools or Deployments, or give --all or --locks.")
    if uninstall and not everything:
        raise click.UsageError("--uninstall goes with --all.")
    require_cluster(kubeconfig)

    import asyncio

    from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
    from sublet.adapters.cluster.kubernetes.http.credentials import own_namespace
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
                await _remove_placeholders(connection)
            if uninstall:
                await _remove_heartbeats(connection, namespace or own_namespace(kubeconfig) or "default")
        finally:
            await connection.close()

    try:
        asyncio.run(hand_back())
    except ClusterError as error:
        failures.append(str(error))
    if failures:
        raise CommandError("\n".join(failures))


async def _release(
    connection: "ApiConnection",
    pools: tuple[str, ...],
    deployments: tuple[tuple[str, str], ...],
    *,
    labelled: bool,
) -> list[str]:
    """Return what went wrong. One that fails does not keep the others from being handed back."""
    from sublet.adapters.cluster.kubernetes.deployments import release as kubernetes
    from sublet.adapters.cluster.kubernetes.names import RELEASED
    from sublet.controllers.framework.cluster import ClusterError

    named = [*deployments, *[await kubernetes.deployment_of(connection, pool) for pool in pools]]
    targets, failures = dict.fromkeys(named or await kubernetes.taken_over(connection)), []
    let_go = kubernetes.release if labelled else kubernetes.hand_back
    for namespace, name in targets:
        try:
            replicas = await let_go(connection, namespace, name)
        except ClusterError as error:
            failures.append(f"Could not release Deployment {namespace}/{name}: {error}")
        else:
            click.echo(f"Deployment {namespace}/{name} is released, with replicas at {replicas}.")
    if not targets:
        click.echo("No Deployment has Sublet's gate.")
    elif labelled and not failures:
        click.echo(f"To hand one over again: kubectl label -n NAMESPACE deployment NAME {RELEASED}-")
    return failures


async def _unlock(connection: "ApiConnection") -> list[str]:
    from sublet.adapters.cluster.kubernetes.write.calls import perform
    from sublet.adapters.cluster.kubernetes.write.taints import locked_nodes
    from sublet.controllers.framework.cluster import Lock, TaintFull

    names, failures = await locked_nodes(connection), []
    for name in names:
        answers = [await perform(connection, call) for call in (Lock(name, None), TaintFull(name, False))]
        if refusals := [answer.detail for answer in answers if answer.outcome == "failed"]:
            failures.append(f"Could not unlock node {name}: {refusals[0]}")
        else:
            click.echo(f"Node {name} is unlocked.")
    if not names:
        click.echo("No node has Sublet's lock.")
    return failures


async def _remove_placeholders(connection: "ApiConnection") -> None:
    from sublet.adapters.cluster.kubernetes.write.placeholders import remove_all_placeholders

    for name in await remove_all_placeholders(connection):
        click.echo(f"The placeholders of Deployment {name} are removed.")


async def _remove_heartbeats(connection: "ApiConnection", namespace: str) -> None:
    from sublet.adapters.cluster.kubernetes.heartbeats import heartbeats_in, remove_heartbeat

    for heartbeat in await heartbeats_in(connection, namespace):
        await remove_heartbeat(connection, namespace, heartbeat.name)
