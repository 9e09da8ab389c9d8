"""`sublet submit`, `wait` and `cancel`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import click

from sublet.cli.shared.gateway import calling_gateway, gateway_options, placement_options, tenant_option
from sublet.cli.shared.options import FILE, CommandError, reading_files

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sublet.api.events import TaskSubmitted
    from sublet.client import AsyncClient, TaskOptions, TaskStatus
    from sublet.client.options import Access

_MOST_WAITS = 200
"""Each holds a connection."""

_json = click.option("--json", "in_json", is_flag=True, help="Print each task's status as a line of JSON.")


@click.command()
@click.argument("payload", required=False)
@click.option("--file", "-f", type=FILE, help="Many tasks, as JSON lines or CSV. - is standard input.")
@click.option("--wait", "waits", is_flag=True, help="Print outcomes and results. Exit 1 unless all succeed.")
@_json
@tenant_option
@click.option("--task", metavar="NAME", help="The default is a random name.")
@click.option("--json-payload", is_flag=True, help="PAYLOAD is JSON, and not a string.")
@click.option("--pool", metavar="NAME", multiple=True, help="Give several to let Sublet choose among them.")
@click.option("--job", metavar="NAME", help="Lets tasks be cancelled together.")
@click.option("--kind", metavar="NAME", help="Tasks of one kind need much the same memory.")
@click.option("--key", metavar="NAME", help="Names work that comes again.")
@click.option("--priority", type=int, help="Higher runs first.")
@click.option("--cpu", metavar="QUANTITY", help="The least that its slot must have.")
@click.option("--memory", metavar="QUANTITY", help="Likewise.")
@click.option("--token", metavar="NAME", help="Sends it to the pools and nodes that have this token.")
@placement_options
@click.option("--exclusive", is_flag=True, default=None, help="Nothing else may run on its nodes.")
@click.option("--max-attempts", "maxAttempts", type=int, help="Of a task that fails.  [default: 3]")
@click.option("--timeout", metavar="DURATION", help="For each attempt.")
@gateway_options
def submit(
    payload: str | None, file: Path | None, waits: bool, in_json: bool, json_payload: bool, **flags: Any
) -> None:
    """Submit one task, or a file of them, and print their names.

    With --file, the other options fill in what a task leaves out.
    """
    import asyncio

    from sublet.client import AsyncClient
    from sublet.client.options import Access

    access = cast(Access, {name: flags.pop(name) for name in Access.__annotations__})
    tasks = _tasks_from(file, flags | {"payload": _parsed(payload) if json_payload else payload})

    async def send() -> list[TaskStatus]:
        async with AsyncClient(**access) as client:
            statuses = await _submit(client, tasks)
            if waits:
                return await _wait_for(client, statuses, in_json)
            for status in statuses:
                if in_json or status.outcome == "refused":
                    _show(status, in_json, err=not in_json)
                else:
                    click.echo(status.task)
            return statuses

    with calling_gateway():
        statuses = asyncio.run(send())
    if waits:
        _sum_up(statuses)
    elif any(status.outcome == "refused" for status in statuses):
        sys.exit(1)


@click.command()
@click.argument("names", metavar="TASK...", nargs=-1, required=True)
@_json
@tenant_option
@gateway_options
def wait(names: tuple[str, ...], in_json: bool, tenant: str, **access: Unpack[Access]) -> None:
    """Print each task's outcome and result as it ends. Exit 1 unless all succeed."""
    import asyncio

    from sublet.client import AsyncClient, TaskStatus

    async def watch() -> list[TaskStatus]:
        async with AsyncClient(**access) as client:
            tasks = [TaskStatus(task=name, tenant=tenant, state="waiting") for name in names]
            return await _wait_for(client, tasks, in_json)

    with calling_gateway():
        _sum_up(asyncio.run(watch()))


@click.command()
@click.argument("names", metavar="[TASK]...", nargs=-1)
@click.option("--job", metavar="NAME", help="Every open task of this job.")
@tenant_option
@gateway_options
def cancel(names: tuple[str, ...], job: str | None, tenant: str, **access: Unpack[Access]) -> None:
    """Cancel tasks, whether they wait or run."""
    from sublet.client import Client

    if not names and job is None:
        raise click.UsageError("Name a task, or --job.")
    with calling_gateway(), Client(**access) as client:
        count = sum(client.cancel(tenant, name) for name in names)
        count += client.cancel(tenant, job=job) if job is not None else 0
    click.echo(f"Cancelled {count:,} task{'s' * (count != 1)}.")


def _parsed(payload: str | None) -> object:
    from sublet.api import exact_json

    try:
        return exact_json.loads(os.fsencode(payload or ""))
    except ValueError as error:
        raise CommandError(f"PAYLOAD is not JSON: {error}.", 2) from None


def _tasks_from(file: Path | None, flags: dict[str, Any]) -> list[TaskSubmitted]:
    from sublet.adapters.files.tasks import read_tasks, task_from

    if file and flags["task"] is not None:
        raise click.UsageError("--task names one task. In a file, each has its own field task.")
    pools, flags["drainTimeout"] = flags.pop("pool"), flags.pop("drain_timeout")
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {"pool": list(pools) if pools[1:] else pools[0]} if pools else {}
    try:
        alone = task_from(given, {})
    except ValueError as error:
        raise CommandError(error, 2) from None
    with reading_files():
        return read_tasks(Path("/dev/stdin") if file == Path("-") else file, given) if file else [alone]


async def _submit(client: AsyncClient, tasks: Sequence[TaskSubmitted]) -> list[TaskStatus]:
    """Tenants go side by side, so that none has the grid to itself while the others' tasks are sent."""
    import asyncio

    by_tenant: dict[str, list[TaskOptions]] = {}
    for task in tasks:
        options = task.model_dump(by_alias=False, exclude_defaults=True, exclude={"tenant"})
        by_tenant.setdefault(task.tenant, []).append(cast("TaskOptions", options))
    answers = await asyncio.gather(*(client.submit_many(*each) for each in by_tenant.items()))
    statuses = dict(zip(by_tenant, map(iter, answers), strict=True))
    return [next(statuses[task.tenant]) for task in tasks]


async def _wait_for(client: AsyncClient, tasks: Sequence[TaskStatus], in_json: bool) -> list[TaskStatus]:
    import asyncio

    turns, ended = iter(tasks), []

    async def take_turns() -> None:
        for task in turns:
            ended.append(task if task.state == "ended" else await client.wait(task.tenant, task.task))
            _show(ended[-1], in_json)

    waits = [asyncio.create_task(take_turns()) for _ in tasks[:_MOST_WAITS]]
    try:
        await asyncio.gather(*waits)
    finally:
        for each in waits:
            each.cancel()
    return ended


def _show(status: TaskStatus, in_json: bool, *, err: bool = False) -> None:
    from sublet.api import exact_json

    if in_json:
        click.echo(exact_json.dump_model(status, exclude_none=True).decode())
        return
    why = "" if status.outcome == "succeeded" else f" ({status.reason}: {status.message})"
    is_text = isinstance(status.result, str | None)
    lines = (str(status.result or "") if is_text else exact_json.dumps(status.result).decode()).splitlines()
    result = f": {lines[0]}" if len(lines) == 1 else "".join(f"\n    {line}" for line in lines)
    click.echo(f"{status.tenant}/{status.task} {status.outcome}{why}{result}", err=err)


def _sum_up(statuses: Sequence[TaskStatus]) -> None:
    from collections import Counter

    outcomes = Counter(status.outcome for status in statuses)
    if len(statuses) > 1:
        click.echo(
            ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()) + ".", err=True
        )
    if outcomes.keys() != {"succeeded"}:
        sys.exit(1)
