"""`sublet run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from sublet.cli.brokers import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.embedded import refuse_beside_embedded, run_locally
from sublet.cli.listening import Address, address, bind, tls_context
from sublet.cli.options import FILE, insist_on_a_cluster, reading_files, setting
from sublet.cli.stopping import log_options, until_stopped

if TYPE_CHECKING:
    from socket import socket
    from ssl import SSLContext

    from sublet.runtime.setting import Setting

SERVICE_NAMES = (
    "intake",
    "observer",
    "ledger",
    "scaler",
    "reserver",
    "balancer",
    "warmer",
    "preemptor",
    "actuator",
    "gateway",
)


@click.command()
@click.argument("words", metavar="[SERVICE]... | --embedded -- COMMAND...", nargs=-1)
@kafka_options
@setting(
    "--bus", type=click.Choice(["kafka", "memory"]), default="kafka", help="memory serves one process only."
)
@setting("--kubeconfig", type=FILE, help="The default, inside a pod, is its service account.")
@setting("--namespace", help="For placeholders. The default is the pod's own, or the kubeconfig context's.")
@setting("--placeholder-image", help="One that does nothing. The default is Kubernetes' pause image.")
@setting(
    "--policy", type=FILE, help="For the observer, which follows it. The default is the cluster's objects."
)
@setting(
    "--skip-lost-records", is_flag=True, help="Go on where Kafka has dropped records that were not yet read."
)
@setting("--listen", type=address, metavar="HOST:PORT", default="127.0.0.1:8470", help="For the gateway.")
@setting("--tls-cert", type=FILE, help="The gateway's certificate chain, as PEM.")
@setting("--tls-key", type=FILE, help="Its private key.")
@setting("--health", type=address, metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")
@log_options
@setting("--dry-run", is_flag=True, help="Write nothing to Kubernetes or Kafka, and log what would be done.")
@setting(
    "--embedded", is_flag=True, help="No Kafka and no Kubernetes: local workers run COMMAND for each task."
)
@setting("--page", type=address, metavar="HOST:PORT", help="With --embedded: serve the live page here.")
def run(
    words: tuple[str, ...],
    *,
    topic_prefix: str,
    bus: str,
    kubeconfig: Path | None,
    namespace: str | None,
    placeholder_image: str | None,
    policy: Path | None,
    skip_lost_records: bool,
    listen: Address,
    tls_cert: Path | None,
    tls_key: Path | None,
    health: Address | None,
    dry_run: bool,
    embedded: bool,
    page: Address | None,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Run services until stopped: all of them, when none is named.

    The services are intake, observer, ledger, scaler, reserver, balancer, warmer, preemptor, actuator and
    gateway. Naming the ledger also runs an intake. Only the observer, the actuator and the gateway need
    Kubernetes.
    """
    if dry_run and (words or embedded):
        raise click.UsageError("--dry-run runs all services in one process: name none, and omit --embedded.")
    if page and not embedded:
        raise click.UsageError("--page goes with --embedded. On Kafka, run `sublet page`.")
    if embedded:
        refuse_beside_embedded(
            *brokers, "kubeconfig", "namespace", "placeholder_image", "tls_cert", "tls_key", "health"
        )
        run_locally(words, policy, listen, page)
        return

    import time
    from contextlib import AsyncExitStack
    from dataclasses import replace

    from sublet.bus.memory import MemoryBus
    from sublet.runtime import leadership
    from sublet.runtime.monitoring import monitored
    from sublet.runtime.nesting import run_nested
    from sublet.runtime.policy_file import PolicyFile
    from sublet.runtime.rehearsal import rehearsal, relay_readings
    from sublet.runtime.setting import Setting
    from sublet.runtime.topics import Topics, ready
    from sublet.wiring import SERVICES

    names = set(SERVICES) if dry_run else _services_named(words)
    needs_cluster = bool(names & {"observer", "actuator", "gateway"})
    if bus == "memory" and not names >= SERVICES.keys():
        raise click.UsageError("With --bus memory, all services must run in one process: name none.")
    if needs_cluster:
        insist_on_a_cluster(kubeconfig)
    with reading_files():
        rules = PolicyFile(policy, time.time) if policy and "observer" in names else None
    unopened = MemoryBus() if bus == "memory" else kafka_bus(brokers)
    door = (tls_context(tls_cert, tls_key), bind(listen)) if "gateway" in names else None
    probes = bind(health, "--health") if health else None

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            board, started = await stack.enter_async_context(monitored(probes))
            cluster = None
            if needs_cluster:
                from sublet.cluster.kubernetes import KubernetesCluster

                watch_policy = "observer" in names and policy is None
                cluster = KubernetesCluster(
                    kubeconfig,
                    watch_policy=watch_policy,
                    namespace=namespace,
                    placeholder_image=placeholder_image,
                )
                await stack.enter_async_context(cluster)
                await (cluster.ping() if "observer" in names else cluster.reach())
            await stack.enter_async_context(unopened)
            setting = Setting(unopened, Topics(topic_prefix), cluster, rules, skip_lost_records, board=board)
            setting = await rehearsal(setting) if dry_run else setting
            setting = replace(setting, topics=await ready(setting.bus, setting.topics))
            started.set()
            # The gateway stops first, so that a ledger in this process still answers while it drains.
            await run_nested(
                leadership.run(setting, [s for s in SERVICES.values() if s.name in names]),
                *([relay_readings(unopened, setting)] if dry_run else []),
                *([_serve_gateway(setting, *door)] if door else []),
            )

    until_stopped(serve())


def _services_named(words: tuple[str, ...]) -> set[str]:
    for word in words:
        if word not in SERVICE_NAMES:
            raise click.UsageError(
                f"{word!r} is not one of {', '.join(SERVICE_NAMES)}. To run a command, add --embedded."
            )
    return {*(words or SERVICE_NAMES), *(["intake"] if "ledger" in words else [])}


async def _serve_gateway(setting: Setting, tls: SSLContext | None, listener: socket) -> None:
    from sublet.gateway.authentication import Tokens
    from sublet.gateway.exchange import Exchange
    from sublet.gateway.server import serve

    assert setting.cluster is not None
    await serve(Exchange(setting.bus, setting.topics), Tokens(setting.cluster.identify).admit, listener, tls)
