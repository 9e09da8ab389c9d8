"""`sublet doctor`."""

from pathlib import Path
from typing import Unpack

import click

from sublet.cli.shared.kafka import KafkaFlags, kafka_bus, kafka_options
from sublet.cli.shared.options import FILE, duration, env_option, kubeconfig_option, require_cluster

_RETRY_AFTER_S = 2


@click.command()
@kubeconfig_option
@kafka_options
@env_option(
    "--policy", type=FILE, help="Check this file against the cluster, in place of the cluster's objects."
)
@click.option("--kafka-only", is_flag=True, help="Leave the cluster and the policy out.")
@click.option("--wait", type=duration, default="0s", help="While it would fail, check again for this long.")
@click.option("--strict", is_flag=True, help="Fail on warnings and skipped checks too.")
@click.option("--json", "prints_json", is_flag=True, help="Print the findings as JSON.")
def doctor(
    kubeconfig: Path | None,
    topic_prefix: str,
    policy: Path | None,
    kafka_only: bool,
    wait: float,
    strict: bool,
    prints_json: bool,
    **brokers: Unpack[KafkaFlags],
) -> None:
    """Check the cluster, Kafka and the policy, and say how to fix each finding.

    It changes nothing. The exit status is 1 if it finds an error, or cannot reach Kubernetes or Kafka.
    """
    if not kafka_only:
        require_cluster(kubeconfig)

    import asyncio
    import logging
    import time

    from sublet.adapters.files.policy import read_policy
    from sublet.cli.doctor.findings import report
    from sublet.cli.doctor.run_checks import examine_cluster, examine_kafka

    # aiokafka logs every retry, while one finding says the same.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    file = read_policy(policy) if policy and not kafka_only else None
    deadline = time.monotonic() + wait
    while True:
        bus = kafka_bus(brokers) if brokers["kafka"] or kafka_only else None
        findings, components, rules = (
            ([], [], None) if kafka_only else asyncio.run(examine_cluster(kubeconfig, file))
        )
        findings += asyncio.run(examine_kafka(bus, topic_prefix, components, rules))
        fails = any(strict or each.severity == "error" for each in findings)
        if not fails or time.monotonic() >= deadline:
            break
        time.sleep(_RETRY_AFTER_S)
    click.echo(report(findings, as_json=prints_json))
    click.get_current_context().exit(int(fails))
