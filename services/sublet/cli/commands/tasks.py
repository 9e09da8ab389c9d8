"""`sublet submit`, `wait` and `cancel`, which manage tasks in Sublet's own queue through a gateway."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import click

from sublet.cli.shared.errors import InputError
from sublet.cli.shared.gateway import (
    calling_gateway,
    gateway_options,
    hint_for,
    placement_options,
    tenant_option,
)
from sublet.cli.shared.options import FILE, flag

if TYPE_CHECKING:
    from sublet.api.events import TaskSubmitted
    from sublet.client import AsyncClient, SubletError, TaskOptions, TaskStatus
    from sublet.client.options import Access

_MOST_WAITS = 200
"""The limit for concurrent waits, each of which holds a connection to the gateway."""

_json = flag("--json", "in_json", help="Print each task's status as a line of JSON.")


@click.command()
@click.argument("payload", required=False)
@click.option("--file", "-f", type=FILE, help="A file of tasks, as JSON lines or CSV. - is standard input.")
@flag("--wait", "waits", help="Wait for results, and exit 1 unless all succeed.")
@_json
@tenant_option
@click.option("--task", metavar="NAME", help="The task's name. The default is a random one.")
@flag("--json-payload", help="Parse PAYLOAD as JSON. By default it is a string.")
@click.option("--pool", metavar="NAME", multiple=True, help="The pool. Repeat this to let Sublet choose.")
@click.option("--job", metavar="NAME", help="A group name, by which tasks can be cancelled together.")
@click.option("--kind", metavar="NAME", help="A category of tasks that need about the same memory.")
@click.option("--key", metavar="NAME", help="Identifies recurring work, whose memory use Sublet learns.")
@click.option("--priority", type=int, help="Tasks of a higher priority run first.")
@click.option("--cpu", metavar="QUANTITY", help="The CPU that the task needs, such as 500m.")
@click.option("--memory", metavar="QUANTITY", help="The memory that the task needs, such as 2Gi.")
@click.option("--token", metavar="NAME", help="Run only in the pools and on the nodes that have this token.")
@placement_options
@flag("--exclusive", default=None, help="Allow nothing else on the task's nodes.")
@click.option("--max-attempts", "maxAttempts", type=int, help="How often to try the task.  [default: 3]")
@click.option("--timeout", metavar="DURATION", help="How long each attempt may run.")
@gateway_options
def submit(
    payload: str | None, file: Path | None, waits: bool, in_json: bool, json_payload: bool, **flags: Any
) -> None:
    """Submit one task, or a file of tasks, and print their names.

    PAYLOAD is the task's input. With --file, the other options are defaults for what a task leaves out.
    """
    import asyncio

    from sublet.client import AsyncClient
    from sublet.client.options import Access

    access = cast(Access, {name: flags.pop(name) for name in Access.__annotations__})
    tasks = _tasks_from(file, flags | {"payload": _parsed(payload) if json_payload else payload})

    async def send() -> list[TaskStatus]:
        async with AsyncClient(**access) as client:
            statuses, errors = await _submit(client, tasks)
            if waits and not errors:
                return await _wait_for(client, statuses, in_json)
            for status in statuses:
                if in_json or status.outcome == "refused":
                    _show(status, in_json, err=not in_json)
                else:
                    click.echo(status.task)
            _account_for(len(tasks), statuses, errors)
            return statuses

    with calling_gateway():
        statuses = asyncio.run(send())
    if waits:
        _summarise(statuses)
    elif any(status.outcome == "refused" for status in statuses):
        sys.exit(1)


@click.command()
@click.argument("names", metavar="TASK...", nargs=-1, required=True)
@_json
@tenant_option
@gateway_options
def wait(names: tuple[str, ...], in_json: bool, tenant: str, **access: Unpack[Access]) -> None:
    """Print each task's outcome and result when it ends. The exit status is 1 unless all succeed."""
    import asyncio

    from sublet.client import AsyncClient, TaskStatus

    async def watch() -> list[TaskStatus]:
        async with AsyncClient(**access) as client:
            tasks = [TaskStatus(task=name, tenant=tenant, state="waiting") for name in names]
            return await _wait_for(client, tasks, in_json)

    with calling_gateway():
        _summarise(asyncio.run(watch()))


@click.command()
@click.argument("names", metavar="[TASK]...", nargs=-1)
@click.option("--job", metavar="NAME", help="Cancel every open task of this job.")
@tenant_option
@gateway_options
def cancel(names: tuple[str, ...], job: str | None, tenant: str, **access: Unpack[Access]) -> None:
    """Cancel tasks, whether they are waiting or running."""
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
        raise InputError(f"PAYLOAD is not JSON: {error}.") from None


def _tasks_from(file: Path | None, flags: dict[str, Any]) -> list[TaskSubmitted]:
    from sublet.adapters.files.tasks import read_tasks, task_from

    if file and flags["task"] is not None:
        raise click.UsageError("--task names one task. In a file, each has its own field task.")
    pools = flags.pop("pool")
    flags["drainTimeout"] = flags.pop("drain_timeout")
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {"pool": list(pools) if pools[1:] else pools[0]} if pools else {}
    try:
        alone = task_from(given, {})
    except ValueError as error:
        raise InputError(error) from None
    return read_tasks(Path("/dev/stdin") if file == Path("-") else file, given) if file else [alone]


async def _submit(
    client: AsyncClient, tasks: Sequence[TaskSubmitted]
) -> tuple[list[TaskStatus], dict[str, SubletError]]:
    """Submits all tenants' tasks concurrently, so that no tenant gets a head start on the grid.

    Returns the statuses that Sublet gave, in the tasks' order, and the error that stopped any tenant's tasks.
    """
    import asyncio

    from sublet.client import SubletError

    by_tenant: dict[str, list[TaskOptions]] = {}
    for task in tasks:
        options = task.model_dump(by_alias=False, exclude_defaults=True, exclude={"tenant"})
        by_tenant.setdefault(task.tenant, []).append(cast("TaskOptions", options))
    errors = {}

    async def submit_for(tenant: str) -> Sequence[TaskStatus]:
        try:
            return await client.submit_many(tenant, by_tenant[tenant])
        except SubletError as error:
            errors[tenant] = error
            return error.submitted

    answers = await asyncio.gather(*map(submit_for, by_tenant))
    statuses = dict(zip(by_tenant, map(iter, answers), strict=True))
    return [status for task in tasks if (status := next(statuses[task.tenant], None))], errors


def _account_for(total: int, statuses: Sequence[TaskStatus], errors: Mapping[str, SubletError]) -> None:
    """Say what became of the tasks unless all were accepted, and raise the first error."""
    unconfirmed = [f"{tenant}/{task}" for tenant, error in errors.items() for task in error.unconfirmed]
    for name in unconfirmed:
        click.echo(f"{name} may have been accepted.", err=True)
    refused = sum(status.outcome == "refused" for status in statuses)
    counts = {
        "accepted": len(statuses) - refused,
        "refused": refused,
        "unconfirmed": len(unconfirmed),
        "not sent": total - len(statuses) - len(unconfirmed),
    }
    if total > 1 and total not in (counts["accepted"], counts["not sent"]):
        click.echo(", ".join(f"{n:,} {fate}" for fate, n in counts.items() if n) + ".", err=True)
    for error in errors.values():
        raise error


async def _wait_for(client: AsyncClient, tasks: Sequence[TaskStatus], in_json: bool) -> list[TaskStatus]:
    import asyncio

    remaining = iter(tasks)
    ended = []

    async def wait_in_turn() -> None:
        for task in remaining:
            ended.append(task if task.state == "ended" else await client.wait(task.tenant, task.task))
            _show(ended[-1], in_json)

    waits = [asyncio.create_task(wait_in_turn()) for _ in tasks[:_MOST_WAITS]]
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
    why = (
        ""
        if status.outcome == "succeeded"
        else f" ({status.reason}: {status.message}{hint_for(status.reason)})"
    )
    is_text = isinstance(status.result, str | None)
    lines = (str(status.result or "") if is_text else exact_json.dumps(status.result).decode()).splitlines()
    result = f": {lines[0]}" if len(lines) == 1 else "".join(f"\n    {line}" for line in lines)
    click.echo(f"{status.tenant}/{status.task} {status.outcome}{why}{result}", err=err)


def _summarise(statuses: Sequence[TaskStatus]) -> None:
    outcomes = Counter(status.outcome for status in statuses)
    if len(statuses) > 1:
        click.echo(", ".join(f"{n:,} {outcome}" for outcome, n in outcomes.most_common()) + ".", err=True)
    if outcomes.keys() != {"succeeded"}:
        sys.exit(1)
