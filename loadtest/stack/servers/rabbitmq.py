"""A RabbitMQ with its management API. Every listener is on loopback, Erlang's own included."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.install import conda_prefix
from loadtest.stack.process import LOOPBACK, Server, free_port, listens

PACKAGES = ("rabbitmq-server>=4",)
PASSWORD = "p@ss/wörd of the rabbit"
"""Of the users `administrator`, `monitoring` and `management`, who each have the tag of that name."""

# A real broker refreshes its statistics every 5 s, which tests would spend waiting.
_FAST_STATISTICS = """[
  {rabbit, [{collect_statistics_interval, 200}, {quorum_tick_interval, 200}]},
  {rabbitmq_management_agent, [{sample_retention_policies,
    [{global, [{60, 1}]}, {basic, [{60, 1}]}, {detailed, [{10, 1}]}]}]}
]."""


@dataclass(frozen=True)
class RabbitMqBroker:
    amqp_port: int
    http_port: int
    https_port: int
    certificate: Path
    key: Path


@contextmanager
def rabbitmq(directory: Path) -> Iterator[RabbitMqBroker]:
    broker = RabbitMqBroker(free_port(), free_port(), free_port(), directory / "crt", directory / "key")
    write_self_signed(broker.certificate, broker.key)
    _write_settings(directory, broker)
    prefix, epmd_port = conda_prefix("rabbitmq", PACKAGES), free_port()
    environment = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(directory),
        "ERL_EPMD_PORT": str(epmd_port),
        # These also reach the short-lived node that RabbitMQ starts to get an epmd, which would be a daemon.
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_SERVER_ERL_ARGS": "+pc unicode +S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(directory / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(directory / "data"),
        "RABBITMQ_LOG_BASE": str(directory),
        "RABBITMQ_LOGS": "-",
        # With this, the script replaces itself with the broker, so that a signal reaches the broker.
        "RUNNING_UNDER_SYSTEMD": "true",
    }
    with (
        Server(
            "epmd",
            [prefix / "bin" / "epmd", "-address", LOOPBACK, "-port", str(epmd_port)],
            log=directory / "epmd.log",
            ready=lambda: listens(epmd_port),
        ),
        Server(
            "RabbitMQ",
            [prefix / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server"],
            log=directory / "rabbitmq.log",
            ready=lambda: all(map(listens, (broker.amqp_port, broker.http_port, broker.https_port))),
            environment=environment,
        ),
    ):
        yield broker


def _write_settings(directory: Path, broker: RabbitMqBroker) -> None:
    users = ("administrator", "monitoring", "management")
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": user, "password": PASSWORD, "tags": [user]} for user in users],
        "permissions": [{"user": user, "vhost": "/", **everything} for user in users],
    }
    settings = {
        "listeners.tcp.1": f"{LOOPBACK}:{broker.amqp_port}",
        "distribution.listener.interface": LOOPBACK,
        "management.tcp.ip": LOOPBACK,
        "management.tcp.port": broker.http_port,
        "management.ssl.ip": LOOPBACK,
        "management.ssl.port": broker.https_port,
        "management.ssl.cacertfile": broker.certificate,
        "management.ssl.certfile": broker.certificate,
        "management.ssl.keyfile": broker.key,
        "load_definitions": directory / "definitions.json",
    }
    (directory / "definitions.json").write_text(json.dumps(definitions))
    (directory / "rabbitmq.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    (directory / "advanced.config").write_text(_FAST_STATISTICS)
    (directory / "plugins").write_text("[rabbitmq_management].")
