"""Runs the poller in a team's own process, for queues that Sublet may not reach.

The bridge sees no pods, so its events name no busy workers. It may use the credentials of its own process.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sublet.adapters.credentials import CredentialError, Tls, read_secret
from sublet.adapters.files.policy import read_objects
from sublet.adapters.sources import SourceError
from sublet.api.policy import AnyObject, Conflict, Policy
from sublet.api.policy.sources import PrometheusQuery, SecretRef, SourceSpec
from sublet.controllers.framework.bus import Bus, Partition
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.poller.engine import Poller, SecretReader
from sublet.runtime.poller.outbox import topic_of
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.process import run_nested
from sublet.runtime.topics import Topics

log = logging.getLogger("sublet.bridge")


@dataclass(frozen=True, slots=True)
class Bridge:
    pools: Callable[[], list[PolledPool]]
    read_secret: SecretReader
    file: PolicyFile | None = None
    """The file whose changes may change the pools."""

    async def run(self, bus: Bus, topics: Topics, clock: Callable[[], float] = time.time) -> None:
        """Run until cancelled."""
        # A wrong topic prefix is not an outage, so it should fail at once.
        await bus.bounds({Partition(topic_of(pool, topics), 0) for pool in self.pools()})
        async with Poller(bus, topics, self.read_secret, "sublet/bridge", clock) as poller:

            def follow(_: object = None) -> None:
                poller.set_pools(pools := self.pools())
                log.info("Publishing the demand of %s.", ", ".join(f"{p.tenant}/{p.name}" for p in pools))

            follow()
            await run_nested(
                poller.raise_when_forbidden(), *([self.file.watch(follow, log)] if self.file else [])
            )


def bridge_for_file(path: Path, secrets: Path | None, *, own_topic: bool) -> Bridge:
    """The file needs no Grid or Tenant. Raises `BadInputError` if it is not valid."""
    file = PolicyFile(path, time.time, partial(read_objects, check=partial(_conflicts, secrets=secrets)))

    def pools() -> list[PolledPool]:
        own_topics = file.policy.with_own_topics
        return [
            PolledPool(
                pool.spec.tenant,
                pool.name,
                pool.metadata.namespace,
                pool.spec.sources,
                own_topic or pool.spec.tenant in own_topics,
                may_use_own_identity=True,
            )
            for pool in file.policy.pools
            if pool.spec.sources and pool.spec.sources_read_by == "bridge"
        ]

    async def mounted(_: str, name: str) -> Mapping[str, bytes]:
        assert secrets is not None
        return _mounted_secret(secrets / name)

    return Bridge(pools, mounted, file)


def _conflicts(policy: Policy, secrets: Path | None) -> Iterator[Conflict]:
    bridged = [pool for pool in policy.pools if pool.spec.sources and pool.spec.sources_read_by == "bridge"]
    if not bridged:
        message = "the bridge reads only Pools with sources and sourcesReadBy: bridge, and this file has none"
        objects: tuple[AnyObject, ...] = (*policy.pools, *policy.tenants, *policy.grids, *policy.headrooms)
        yield Conflict(objects[0], (), message)
    namespace_of: dict[str, str] = {}
    keys = set[str]()
    for pool in bridged:
        if pool.key in keys:
            yield Conflict(pool, ("metadata", "name"), f"another Pool of {pool.spec.tenant} has this name")
        keys.add(pool.key)
        for name in sorted({each.secret_ref.name for each in pool.spec.sources if each.secret_ref}):
            if secrets is None:
                yield Conflict(pool, ("spec", "sources"), f"the Secret {name} needs --secrets DIRECTORY")
            elif namespace_of.setdefault(name, pool.metadata.namespace) != pool.metadata.namespace:
                message = (
                    f"the namespace {namespace_of[name]} has a Secret {name} too, and only one can be mounted"
                )
                yield Conflict(pool, ("spec", "sources"), message)


def _mounted_secret(directory: Path) -> dict[str, bytes]:
    """The kubelet mounts each key as a file, and keeps its own entries under names that begin with `..`."""
    try:
        files = [each for each in directory.iterdir() if each.is_file() and not each.name.startswith("..")]
        return {each.name: each.read_bytes() for each in files}
    except OSError as error:
        raise SourceError("SecretUnusable", f"{error.filename} cannot be read: {error.strerror}") from None


def bridge_for_prometheus(
    tenant: str,
    pool: str,
    queries: PrometheusQuery,
    interval_s: float,
    token_file: Path | None,
    ca_file: Path | None,
    *,
    own_topic: bool,
) -> Bridge:
    """Raises `CredentialError` if the files cannot be used."""
    Tls(ca_file).context()
    authority = {"ca.crt": ca_file.read_bytes()} if ca_file else {}

    def values() -> dict[str, bytes]:
        return authority | ({"token": read_secret(token_file).encode()} if token_file else {})

    async def from_files(*_: str) -> Mapping[str, bytes]:
        try:
            return values()
        except CredentialError as error:
            raise SourceError("SecretUnusable", str(error)) from None

    values()
    source = SourceSpec.model_construct(
        prometheus=queries, interval=interval_s, secret_ref=SecretRef(name="flags")
    )
    polled = PolledPool(tenant, pool, "", (source,), own_topic, may_use_own_identity=True, counts_only=True)
    return Bridge(lambda: [polled], from_files)
