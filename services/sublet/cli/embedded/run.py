"""Starts the services, the gateway and the local workers of an embedded run."""

import logging
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from socket import socket

import click

from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.adapters.files.policy import read_policy
from sublet.api.gateway import DEFAULT_ADDRESS
from sublet.api.policy import Policy
from sublet.cli.embedded.kubelet import LocalKubelet
from sublet.cli.embedded.narration import log, narrate
from sublet.cli.embedded.owner import KNOWS_CALLERS, only_for_owner
from sublet.cli.embedded.policy import embedded_conflicts, whole_machine
from sublet.cli.shared.event_loop import until_stopped
from sublet.cli.shared.listeners import Address, bind
from sublet.client.execution.watchdog import ProcessWatchdog
from sublet.controllers.wiring import SERVICES
from sublet.history.page.server import show
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.process import run_nested
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.gateway.authentication import is_loopback, require_loopback_host
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.server import serve, url_of
from sublet.simulation.cluster_setup import populate_cluster


def run_embedded(
    command: Sequence[str], policy_file: Path | None, listen: Address, page_at: Address | None
) -> None:
    if not is_loopback(listen.host):
        raise click.UsageError(
            "--embedded runs commands for anyone who asks, so it listens on loopback only."
        )
    policy = read_policy(policy_file, check=embedded_conflicts) if policy_file else whole_machine()
    listener = bind(listen)
    page = bind(page_at, "--page") if page_at else None
    click.echo(_greeting(policy, command, listener, page), err=True)
    until_stopped(_run(policy, command, listener, page), log_format="%(asctime)s %(message)s")


def _greeting(policy: Policy, command: Sequence[str], listener: socket, page: socket | None) -> str:
    url = url_of(listener)
    tenants = [name for name in policy.tenant_named if policy.task_pools_of[name]]
    flags = [f"--gateway {url}"] if url != f"http://{DEFAULT_ADDRESS}" else []
    flags += [f"--tenant {tenants[0]}"] if tenants and "default" not in tenants else []
    shown = f"Its live page is at {url_of(page)}.\n" if page else ""
    return (
        f"Sublet is at {url}, for {', '.join(tenants)}.\n"
        f"{shown}It keeps nothing over a restart: tasks, results and what it has learned are all lost.\n"
        f"Each task runs `{shlex.join(command)}` as you, with its payload on standard input. "
        f"{'Only you' if KNOWS_CALLERS else 'Anyone on this machine'} can submit one:\n\n"
        f"    {' '.join(['sublet submit', *flags])} --wait PAYLOAD\n\n"
        "Ctrl-C stops it."
    )


async def _run(policy: Policy, command: Sequence[str], listener: socket, page: socket | None) -> None:
    # The narration replaces the services' own, much longer, logs.
    logging.getLogger("sublet").setLevel(logging.WARNING)
    log.setLevel(logging.INFO)
    bus = MemoryBus()
    cluster = EmbeddedCluster(SimulatedCluster(pod_start_s=0))
    with cluster.changing() as now:
        policy = populate_cluster(cluster.simulated, policy, now, node_per_grid=True)
    topics = await ensure_topics(bus, Topics(partitions=1, shards=1))
    # With -P, a file in the user's folder cannot stand in for a module that the worker imports.
    worker = [sys.executable, "-P", "-m", "sublet.cli", "worker", "--quiet", "--", *command]
    guards = [only_for_owner()] if KNOWS_CALLERS else []
    with ProcessWatchdog() as watchdog:
        await run_nested(
            leadership.run(RuntimeContext(bus, topics, cluster, policy), SERVICES.values()),
            serve(LedgerClient(bus, topics), require_loopback_host, listener, guards=guards),
            narrate(bus, topics, policy),
            *([show(bus, topics, page)] if page else []),
            LocalKubelet(cluster, worker, {"SUBLET_GATEWAY": url_of(listener)}, watchdog).run(),
        )
