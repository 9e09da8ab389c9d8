"""Reads each source once, from the doctor's own machine.

A Pool's author chose the address, so a source gets nothing from the doctor that it would not get from Sublet.
It never gets the credentials of the doctor's user, and gets a Secret only if Sublet may read that too.
"""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, StatusError
from sublet.adapters.cluster.kubernetes.source_secrets import source_secret
from sublet.adapters.sources import SourceError, source_class
from sublet.adapters.sources.secret import SourceSecret
from sublet.adapters.sources.secrets_cache import no_such_secret
from sublet.cli.doctor.checks.permissions import REVIEWING, secret_rule, secrets_needed
from sublet.cli.doctor.snapshot import ClusterSnapshot, RbacRule, SourceTrial, sources_of
from sublet.controllers.framework.cluster import NotGrantedError
from sublet.runtime.poller.shared import GuardedSource, SharedValue, keep_client, read_once

_MOST_SERVERS_AT_ONCE = 64


async def try_sources(connection: ApiConnection, snapshot: ClusterSnapshot) -> list[SourceTrial]:
    trials = [SourceTrial(*each) for each in sources_of(snapshot.policy)]
    secrets = await _read_secrets(connection, snapshot)
    by_client: defaultdict[tuple[str, Hashable, SourceSecret], list[SourceTrial]] = defaultdict(list)
    for trial in trials:
        spec, values = trial.spec, None
        try:
            if (rule := secret_rule(trial.pool, spec)) is not None:
                if rule not in secrets:
                    trial.secret_is_withheld = True
                    continue
                if (values := secrets[rule]) is None:
                    raise SourceError("SecretUnusable", no_such_secret(rule.namespace, rule.name))
            server = source_class(spec.kind).server_of(spec.queue)
            by_client[spec.kind, server, SourceSecret(values)].append(trial)
        except SourceError as error:
            trial.error = error
    slots = asyncio.Semaphore(_MOST_SERVERS_AT_ONCE)
    await asyncio.gather(*(_try_server(each, secret, slots) for (*_, secret), each in by_client.items()))
    return trials


async def _read_secrets(
    connection: ApiConnection, snapshot: ClusterSnapshot
) -> dict[RbacRule, Mapping[str, bytes] | None]:
    """Leave out each Secret unless both the doctor's user and Sublet are known to have the right to it."""
    if "Deployment" not in snapshot.lists or REVIEWING in snapshot.refused:
        return {}
    secrets: dict[RbacRule, Mapping[str, bytes] | None] = {}
    for rule in sorted(secrets_needed(snapshot.policy).difference(*snapshot.denied.values())):
        try:
            secrets[rule] = await source_secret(connection, rule.namespace, rule.name)
        except (NotGrantedError, StatusError):
            continue
    return secrets


async def _try_server(trials: list[SourceTrial], secret: SourceSecret, slots: asyncio.Semaphore) -> None:
    """Read as the poller does, with its address guard and its time limit."""
    client = SharedValue[GuardedSource]()
    async with slots, asyncio.TaskGroup() as tasks:
        keeping = tasks.create_task(keep_client(trials[0].spec, secret, client))
        outcomes = await asyncio.gather(*(read_once(client, trial.spec.queue) for trial in trials))
        keeping.cancel()
    for trial, outcome in zip(trials, outcomes, strict=True):
        trial.error = outcome if isinstance(outcome, SourceError) else None
