"""`sublet run`, which checks the options of the services and then starts them."""

import time
from functools import partial
from pathlib import Path
from typing import Unpack

import click

from sublet.cli.commands.worker import check_command
from sublet.cli.shared.event_loop import log_options, until_stopped
from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.listeners import Address, address, bind
from sublet.cli.shared.options import (
    FILE,
    env_flag,
    env_option,
    kubeconfig_option,
    memory_size,
    namespaced,
    on_command_line,
    require_cluster,
)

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
    "failsafe",
)
_NEED_NO_BUS = {"failsafe", "webhook"}
_NEED_A_CLUSTER = {"observer", "actuator", "gateway", *_NEED_NO_BUS}
_CLUSTER_OPTIONS = (
    "kubeconfig",
    "namespace",
    "system_namespace",
    "placeholder_image",
    "health",
    "memory_limit",
)
_TLS_OPTIONS = ("tls_cert", "tls_key", "tls_ca", "ca_config_map")

_address_option = partial(env_option, type=address, metavar="HOST:PORT")


@click.command()
@click.argument("words", metavar="[SERVICE]... | --embedded -- COMMAND...", nargs=-1)
@kafka_options
@env_option(
    "--bus",
    type=click.Choice(["kafka", "memory"]),
    default="kafka",
    help="How services communicate. memory works only within one process.",
)
@kubeconfig_option
@env_option(
    "--namespace",
    help="The namespace for placeholders and Leases. The default is the pod's or the context's.",
)
@env_option(
    "--system-namespace",
    multiple=True,
    help="A namespace to leave alone, like kube-system, kube-public and kube-node-lease. May be repeated.",
)
@env_option("--placeholder-image", help="The image of placeholder pods. The default is Kubernetes' pause.")
@env_option(
    "--policy", type=FILE, help="A policy file that the observer watches, in place of the cluster's objects."
)
@env_flag("--skip-lost-records", help="Continue even if Kafka has deleted records before they were read.")
@env_option(
    "--memory-limit",
    type=memory_size,
    default="1Gi",
    metavar="BYTES",
    help="The memory that this process may use. The ledger refuses tasks that would not fit.",
)
@_address_option("--listen", default="127.0.0.1:8470", help="Where the gateway listens.")
@_address_option("--webhook-listen", default="127.0.0.1:8472", help="Where the webhook listens.")
@env_option("--tls-cert", type=FILE, help="The gateway's and the webhook's certificate chain, as PEM.")
@env_option("--tls-key", type=FILE, help="The private key of --tls-cert.")
@env_flag("--allow-plain-http", help="With --tls-cert, let the gateway take plain HTTP as well.")
@env_option("--tls-ca", type=Path, metavar="FILE", help="The CA of --tls-cert. It need not exist yet.")
@env_option(
    "--ca-config-map",
    type=namespaced,
    metavar="NAMESPACE/NAME",
    multiple=True,
    help="A ConfigMap in which the gateway publishes --tls-ca for its clients. May be repeated.",
)
@_address_option("--health", help="Serve /healthz, /readyz and /metrics here.")
@log_options
@env_flag("--dry-run", help="Write nothing to Kubernetes or Kafka, and log what would be done.")
@env_flag("--embedded", help="Run without Kafka and Kubernetes. Local workers run COMMAND for each task.")
@_address_option("--page", help="With --embedded, serve the live page here.")
def run(
    words: tuple[str, ...],
    *,
    topic_prefix: str,
    bus: str,
    kubeconfig: Path | None,
    namespace: str | None,
    system_namespace: tuple[str, ...],
    placeholder_image: str | None,
    policy: Path | None,
    skip_lost_records: bool,
    memory_limit: float,
    listen: Address,
    webhook_listen: Address,
    tls_cert: Path | None,
    tls_key: Path | None,
    allow_plain_http: bool,
    tls_ca: Path | None,
    ca_config_map: tuple[tuple[str, str], ...],
    health: Address | None,
    dry_run: bool,
    embedded: bool,
    page: Address | None,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Run Sublet's services until stopped. With no SERVICE, run all of them but the webhook.

    The services are intake, observer, ledger, scaler, reserver, balancer, warmer, preemptor, actuator,
    gateway, failsafe and webhook. The ledger always runs with an intake, and the actuator with a failsafe.
    Only the observer, actuator, gateway, failsafe and webhook need Kubernetes. The last two need no Kafka.
    """
    if dry_run and (words or embedded):
        raise click.UsageError("--dry-run runs all services in one process: name none, and omit --embedded.")
    if bool(tls_ca) != bool(ca_config_map):
        raise click.UsageError("--tls-ca and --ca-config-map go together.")
    if page and not embedded:
        raise click.UsageError("--page goes with --embedded. On Kafka, run `sublet page`.")
    if embedded:
        from sublet.cli.embedded.run import run_embedded

        if name := next(filter(on_command_line, (*brokers, *_CLUSTER_OPTIONS, *_TLS_OPTIONS)), None):
            raise click.UsageError(f"--{name.replace('_', '-')} does not go with --embedded.")
        check_command(words, "sublet run --embedded -- sh")
        run_embedded(words, policy, listen, page)
        return

    from sublet.adapters.bus.memory import MemoryBus
    from sublet.cli.process import GatewaySettings, ServiceProcess
    from sublet.cli.shared.tls import tls_context
    from sublet.controllers.wiring import SERVICES
    from sublet.runtime.policy_file import PolicyFile

    names = set(SERVICES) if dry_run else _services_named(words)
    if bus == "memory" and names - _NEED_NO_BUS and not names >= SERVICES.keys():
        raise click.UsageError("With --bus memory, all services must run in one process: name none.")
    process = ServiceProcess(
        names,
        topic_prefix,
        dry_run,
        skip_lost_records,
        policy_is_file=policy is not None,
        memory_limit=memory_limit,
    )
    if names & _NEED_A_CLUSTER:
        require_cluster(kubeconfig)
        from sublet.adapters.cluster.kubernetes import KubernetesCluster

        process.cluster = KubernetesCluster(
            kubeconfig,
            watch_policy="observer" in names and policy is None,
            namespace=namespace,
            placeholder_image=placeholder_image,
            more_system_namespaces=system_namespace,
        )
    process.policy = PolicyFile(policy, time.time) if policy and "observer" in names else None
    if names - _NEED_NO_BUS:
        process.new_bus = MemoryBus if bus == "memory" else lambda: kafka_bus(brokers)
        # Build one bus now, so that a mistake in its options is reported before anything has started.
        process.new_bus()
    if "gateway" in names:
        process.gateway = GatewaySettings(
            tls_context(tls_cert, tls_key), bind(listen), allow_plain_http, tls_ca, ca_config_map
        )
    if "webhook" in names:
        if (tls := tls_context(tls_cert, tls_key)) is None:
            raise click.UsageError(
                "The API server calls a webhook only over TLS: give --tls-cert and --tls-key."
            )
        process.webhook = bind(webhook_listen, "--webhook-listen"), tls
    process.probes = bind(health, "--health") if health else None
    until_stopped(process.run())


def _services_named(words: tuple[str, ...]) -> set[str]:
    for word in words:
        if word not in (known := (*SERVICE_NAMES, "webhook")):
            raise click.UsageError(
                f"{word!r} is not one of {', '.join(known)}. To run a command, add --embedded."
            )
    implied = {"ledger": "intake", "actuator": "failsafe"}
    return {*(words or SERVICE_NAMES), *(implied[word] for word in words if word in implied)}
