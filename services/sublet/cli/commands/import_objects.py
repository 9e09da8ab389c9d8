"""`sublet import`, which prints the policy that does what KEDA's and Kueue's objects do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sublet.cli.shared.options import FILE

if TYPE_CHECKING:
    from sublet.adapters.files.formats.yaml_documents import YamlDocument
    from sublet.migration.documents import Conversion

_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"


def _name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ValueError("A name has only lower-case letters, digits, dashes and dots.")
    return text


def _account(text: str) -> str:
    if not re.fullmatch(f"{_NAME}/{_NAME}", text):
        raise ValueError("Write it as NAMESPACE/NAME.")
    return text.replace("/", ":")


def _cores(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ValueError("Give a whole number of cores, above 0.")
    return int(text)


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option(
    "--namespace", "-n", type=_name, metavar="NAME", help="For objects that name none, in place of default."
)
@click.option("--tenant", type=_name, metavar="NAME", help="One Tenant, in place of one for each namespace.")
@click.option(
    "--join",
    type=_name,
    metavar="GRID",
    help="Join this Grid, and print none. Each Tenant reserves its peak, so the files need the Deployments.",
)
@click.option(
    "--elastic",
    type=_cores,
    metavar="CORES",
    help="A node autoscaler adds nodes, and the new Grid may use this many cores.",
)
@click.option(
    "--service-account",
    type=_account,
    metavar="NAMESPACE/NAME",
    default="sublet/sublet",
    show_default=True,
    help="The account of Sublet's observer, which the printed commands allow to read the Secrets.",
)
def import_objects(
    files: tuple[Path, ...],
    namespace: str | None,
    tenant: str | None,
    join: str | None,
    elastic: int | None,
    service_account: str,
) -> None:
    """Print the policy that does what KEDA's and Kueue's objects do, and list what it cannot carry over.

    Give it ScaledObjects with their TriggerAuthentications and Deployments, or ClusterQueues with their
    LocalQueues, Cohorts and ResourceFlavors. The file - is standard input. The policy goes to standard output
    and the list to standard error. It changes nothing, and prints no secret. The exit status is 1 if no
    policy results.
    """
    from sublet.adapters.files.manifests import format_manifests, read_manifests
    from sublet.migration.conversion import convert
    from sublet.migration.documents import ImportOptions

    if join and elastic:
        raise click.UsageError("--elastic is for a new Grid, so it does not go with --join.")
    documents = read_manifests(*(Path("/dev/stdin") if file == Path("-") else file for file in files))
    grid: dict[str, Any] = {"elastic": True, "capacity": {"cpu": elastic}} if elastic else {}
    options = ImportOptions(namespace or "default", tenant, join or "main", None if join else grid)
    result = convert([document.value for document in documents], options)
    click.echo(format_manifests(result.policy), nl=False)
    advice = _about_the_grid(result, join, elastic) if result.policy else []
    click.echo("\n\n".join(_report(result, documents, advice, service_account)), err=True)
    if not result.policy:
        raise SystemExit(1)


def _about_the_grid(result: Conversion, join: str | None, elastic: int | None) -> list[str]:
    tenants = [each["spec"] for each in result.policy if each["kind"] == "Tenant"]
    advice = []
    if not any("reserved" in spec for spec in tenants):
        advice.append("No Tenant reserves anything yet, so nothing can be evicted.")
    elif not any("parent" in spec for spec in tenants):
        advice.append(
            "Each Tenant borrows nothing, so it cannot be evicted while its ReservationCovered is true."
        )
    if join:
        return advice
    advice.append("If the cluster has a Grid already, do not apply this one. Import again with --join.")
    if not elastic:
        advice.append("The Grid uses only the nodes that exist. With a node autoscaler, use --elastic.")
    return advice


def _report(
    result: Conversion, documents: Sequence[YamlDocument], advice: list[str], service_account: str
) -> Iterator[str]:
    from collections import Counter

    from sublet.api.validation import dotted
    from sublet.migration.keda.secrets import commands_for

    for title, remarks in (("Not carried over:", result.left_out), ("Differences:", result.differences)):
        lines = [f"  {documents[each.manifest.position].problem(each.path, str(each))}" for each in remarks]
        if lines:
            yield "\n".join([title, *lines])
    if result.others:
        kinds = Counter(dotted((each.kind,)) for each in result.others)
        yield f"These stay as they are: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}."
    if result.secrets:
        title = (
            "Before you delete a ScaledObject, run these in bash or zsh. A copy does not follow its original."
        )
        yield "\n".join([title, *commands_for(result.secrets, service_account)])
    pools = [each["metadata"] for each in result.policy if each["kind"] == "Pool"]
    listed = ", ".join(f"{each['namespace']}/{each['name']}" for each in pools)
    if pools:
        summary = f"Pools: {listed}."
        in_use = {each["spec"].get(field) for each in result.policy for field in ("tenant", "parent")}
        if idle := [name for name in result.names_of("Tenant") if name not in in_use]:
            summary += f" These Tenants have none: {', '.join(idle)}."
    elif result.policy:
        summary = f"Tenants: {', '.join(result.names_of('Tenant'))}. Each team still needs a Pool."
    else:
        summary = "There is no policy, since no ScaledObject or ClusterQueue could be carried over."
    yield "\n".join([summary, *advice])
