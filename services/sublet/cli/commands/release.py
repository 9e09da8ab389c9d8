"""`sublet release`, which ends Sublet's control of workloads and nodes. It needs only Kubernetes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
@click.option(
    "--pods-in",
    "namespaces",
    metavar="NAMESPACE",
    multiple=True,
    help="Let this namespace's gated pods go, of all its Pools with a selector. May be repeated.",
)
@flag(
    "--all",
    "everything",
    help="Release every Deployment and namespace, remove all placeholders, and imply --locks.",
)
@flag(
    "--uninstall",
    help="With --all, once Sublet has stopped: leave none of its labels, and delete its Leases.",
)
@flag("--locks", help="Remove Sublet's taints from all held and full nodes.")
@kubeconfig_option
@env_option(
    "--namespace", help="Sublet's namespace, for --uninstall. The default is the pod's or the context's."
)
def release(
    pools: tuple[str, ...],
    deployments: tuple[tuple[str, str], ...],
    namespaces: tuple[str, ...],
    everything: bool,
    uninstall: bool,
    locks: bool,
    kubeconfig: Path | None,
    namespace: str | None,
) -> None:
    """Give up control of pools' Deployments, and leave their workers running.

    For a Pool with a selector, let its gated pods go, and gate no more in its namespace.

    This works whether Sublet's services are up or down, and is safe to repeat. If they are up, they will lock
    the nodes of open holds again, and recreate the placeholders.
    """
    named = bool(pools or deployments or namespaces)
    if (everything and named) or not (everything or named or locks):
        raise click.UsageError("Either name pools, Deployments or namespaces, or give --all or --locks.")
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
            targets, selecting = await _look_up(connection, pools, namespaces)
            if everything or named:
                failures.extend(await _release(connection, [*deployments, *targets], selecting, uninstall))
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


async def _look_up(
    connection: ApiConnection, pools: Iterable[str], namespaces: Sequence[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns the Pools' Deployments, and the namespaces with those of the Pools that have a selector."""
    from sublet.adapters.cluster.kubernetes.deployments.release import pool_called
    from sublet.adapters.cluster.kubernetes.namespaces.marks import marks_of
    from sublet.controllers.framework.cluster import ClusterError

    deployments, selecting = [], dict[str, set[str]]()
    for pool in [await pool_called(connection, each) for each in pools]:
        namespace = pool["metadata"]["namespace"]
        if target := pool["spec"].get("targetRef"):
            deployments.append((namespace, target["name"]))
        elif namespace not in namespaces:
            selecting.setdefault(namespace, set()).add(pool["metadata"]["name"])
    marks = await marks_of(connection) if selecting else {}
    for namespace in selecting.keys() & marks.keys():
        if others := {each.name for each in marks[namespace].selection.pools} - selecting[namespace]:
            raise ClusterError(
                f"A namespace is released as a whole, and {namespace} also has Pool {min(others)}. "
                f"Use --pods-in {namespace}, or delete the one Pool."
            )
    return deployments, [*namespaces, *selecting]


async def _release(
    connection: ApiConnection, deployments: list[tuple[str, str]], namespaces: list[str], uninstall: bool
) -> list[str]:
    """Returns the errors. With nothing named, this releases everything."""
    everything, failures = not (deployments or namespaces), []
    if everything or deployments:
        failures += await _release_deployments(connection, deployments, labelled=not uninstall)
    if everything or namespaces:
        failures += await _release_namespaces(connection, namespaces, labelled=not uninstall)
    return failures


async def _release_namespaces(connection: ApiConnection, named: list[str], *, labelled: bool) -> list[str]:
    """Returns the errors. With no names, this releases every namespace that Sublet has marked."""
    from sublet.adapters.cluster.kubernetes.names import RELEASED
    from sublet.adapters.cluster.kubernetes.namespaces.marks import marks_of
    from sublet.adapters.cluster.kubernetes.namespaces.release import hand_back_namespace, release_namespace
    from sublet.controllers.framework.cluster import ClusterError

    try:
        marks = await marks_of(connection)
    except ClusterError as error:
        return [f"Could not look for namespaces with gated pods: {error}"]
    failures = []
    for name in dict.fromkeys(named or marks):
        try:
            if name not in marks:
                raise ClusterError("No Pool with a selector has been in force there.")
            if labelled:
                count = await release_namespace(connection, name, marks[name].selection)
            else:
                count = await hand_back_namespace(connection, name, marks[name].selection.may_have)
        except ClusterError as error:
            failures.append(f"Could not release the namespace {name}: {error}")
            continue
        click.echo(f"The namespace {name} is released. Gated pods that were let go: {count}.")
        if labelled:
            click.echo(f"To gate its pods again: kubectl label namespace {name} {RELEASED}-")
    return failures


async def _release_deployments(
    connection: ApiConnection, named: list[tuple[str, str]], *, labelled: bool
) -> list[str]:
    """Returns the errors. A Deployment that fails does not keep the others from being released."""
    from sublet.adapters.cluster.kubernetes.deployments import release as kubernetes
    from sublet.adapters.cluster.kubernetes.names import RELEASED
    from sublet.controllers.framework.cluster import ClusterError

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
