"""Reads the cluster and Kafka, and runs every check. Each is still checked when the other is unreachable."""

import time
from pathlib import Path

from sublet.adapters.bus.kafka import KafkaBus
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
from sublet.api.policy import Policy
from sublet.cli.doctor.checks import (
    conflicts,
    installation,
    nodes,
    own_pods,
    permissions,
    platform,
    policy,
    quotas,
    sources,
    workloads,
)
from sublet.cli.doctor.checks.topics import check_durability, check_leaders, check_topics
from sublet.cli.doctor.findings import Finding, sentence
from sublet.cli.doctor.read_cluster import read_cluster
from sublet.cli.doctor.read_kafka import read_topics, silent_services
from sublet.cli.doctor.read_sources import try_sources
from sublet.cli.doctor.snapshot import Component
from sublet.controllers.framework.bus import BusError, ForbiddenError
from sublet.controllers.framework.cluster import ClusterError
from sublet.runtime.topics import Topics

CLUSTER_CHECKS = (
    platform.check_version,
    platform.check_crds,
    platform.check_add_ons,
    installation.check_installation,
    permissions.check_permissions,
    policy.check_validity,
    policy.check_use,
    nodes.check_nodes,
    workloads.check_workloads,
    workloads.check_orphans,
    own_pods.check_own_pods,
    sources.check_sources,
    quotas.check_quotas,
    conflicts.check_autoscalers,
    conflicts.check_budgets,
    policy.check_conditions,
    permissions.check_refusals,
)


async def examine_cluster(
    kubeconfig: Path | None, file: Policy | None
) -> tuple[list[Finding], list[Component], Policy | None]:
    """Return the findings, and Sublet's Deployments and policy, which say what to expect of Kafka."""
    try:
        connection = await ApiConnection.open(kubeconfig)
        try:
            snapshot = await read_cluster(connection, file, time.time())
            snapshot.source_trials = await try_sources(connection, snapshot)
        finally:
            await connection.close()
    except ClusterError as error:
        fix = "Check that `kubectl get nodes` works from here with the same kubeconfig."
        return [Finding("error", "Unreachable", "Kubernetes", sentence(error), fix)], [], file
    findings = [finding for check in CLUSTER_CHECKS for finding in check(snapshot)]
    return findings, snapshot.components, snapshot.policy if snapshot.policy.tenants else None


async def examine_kafka(
    kafka: KafkaBus | None, prefix: str, components: list[Component], rules: Policy | None
) -> list[Finding]:
    """Check the brokers that the user named. Their login goes to no address that was found in the cluster."""
    users = [each for each in components if each.uses_kafka]
    if kafka is None:
        return [_kafka_not_named(users)] if users or not components else []
    findings = []
    prefixes = [each.setting("SUBLET_TOPIC_PREFIX") or "sublet" for each in users]
    if users and prefix not in prefixes:
        message = f"Sublet is installed with the topic prefix {prefixes[0]}, but {prefix} was checked."
        fix = f"Give --topic-prefix {prefixes[0]}."
        findings.append(Finding("error", "WrongPrefix", "Kafka", message, fix))
    fix = "Check the address, and the --kafka-* options for TLS and logging in."
    try:
        async with kafka as bus:
            addresses = ", ".join(await bus.advertised())
            fix = f"Check that the brokers are up, and reachable at their advertised.listeners: {addresses}."
            snapshot = await read_topics(bus, Topics(prefix), rules)
            findings += [*check_topics(snapshot), *check_durability(snapshot)]
            # A dry run keeps its journals in memory.
            if not (users and all(each.is_dry_run for each in users)):
                findings += check_leaders(await silent_services(bus, snapshot))
    except ForbiddenError as error:
        fix = "Grant this Kafka user the ACLs that `sublet topics --print` lists."
        findings.append(Finding("error", "AclMissing", "Kafka", sentence(error), fix))
    except BusError as error:
        findings.append(Finding("error", "Unreachable", "Kafka", sentence(error), fix))
    return findings


def _kafka_not_named(users: list[Component]) -> Finding:
    fix = "Name the brokers with --kafka HOST:PORT."
    if users:
        where = f"-n {users[0].namespace} deployment/{users[0].name}"
        command = f"kubectl exec {where} -- sublet doctor --kafka-only"
        fix += f" To check with Sublet's own settings and network, run `{command}`."
    return Finding("skipped", "NotNamed", "Kafka", "No brokers were named, so Kafka was not checked.", fix)
