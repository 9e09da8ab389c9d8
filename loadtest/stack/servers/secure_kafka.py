"""A Kafka with TLS, SASL and ACLs. It keeps its plaintext listener, which the administrator uses."""

import asyncio
import secrets
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest
from cryptography.hazmat.primitives import serialization

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.servers.java import java
from loadtest.stack.servers.kafka import Kafka, kafka
from sublet.adapters.bus.kafka.errors import check
from sublet.runtime.topics import AclRule, Topics

USER = "sublet"
SPARE_USER = "spare"
"""A super user. It starts with the same password as USER, and a test may change that password."""
TEAM_USER = "team"
"""A team's principal, with the same password as USER. It has no permission until a test grants one."""
SESSION_S = 5
"""The broker ends each SASL session after this long, so that every test exercises re-authentication."""

_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_MODULES = "org.apache.kafka.common.security"
# The codes of these resource types, operations, pattern type and permission in Kafka's protocol.
_RESOURCES = {"topic": 2, "group": 3}
_OPERATIONS = {"Read": 3, "Write": 4, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}
_LITERAL, _PREFIXED, _ALLOW = 3, 4, 3


@dataclass(frozen=True)
class SecureKafka(Kafka):
    sasl: str
    """The address of the listener for TLS with PLAIN, SCRAM, or OAUTHBEARER with any unsigned JWT."""
    mutual_tls: str
    secrets: Path
    """The directory that holds broker.crt, client.crt, client.key and password."""

    def admit(self, prefix: str) -> list[str]:
        self.allow(Topics(prefix).permissions())
        return self.scram_flags()

    def scram_flags(self) -> list[str]:
        return [
            f"--kafka={self.sasl}",
            f"--kafka-ca-file={self.secrets / 'broker.crt'}",
            "--kafka-sasl=scram-sha-512",
            f"--kafka-username={USER}",
            f"--kafka-password-file={self.secrets / 'password'}",
        ]

    def change_spare_password(self, password: str) -> None:
        """Change the spare user's SCRAM-SHA-256 password."""
        command = [
            *java("kafka.admin.ConfigCommand"),
            *(f"--bootstrap-server={self.bootstrap}", "--alter", f"--user={SPARE_USER}"),
            f"--add-config=SCRAM-SHA-256=[password={password}]",
        ]
        subprocess.run(command, check=True, capture_output=True)

    def allow(self, permissions: Iterable[AclRule], user: str = USER, *, literal: bool = False) -> None:
        # Use another thread, because the caller's may already be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(
                asyncio.run, self._allow(permissions, user, _LITERAL if literal else _PREFIXED)
            ).result()

    async def _allow(self, permissions: Iterable[AclRule], user: str, pattern: int) -> None:
        with closing(await create_conn(LOOPBACK, int(self.bootstrap.rpartition(":")[2]))) as broker:
            for each in permissions:
                for operation in each.operations:
                    resource = (_RESOURCES[each.resource], each.prefix, pattern)
                    acl = (*resource, f"User:{user}", "*", _OPERATIONS[operation], _ALLOW)
                    check(*(await broker.send(CreateAclsRequest(*acl))).creation_responses[0])
                    # The broker enforces an ACL a moment after the controller has stored it.
                    while not (await broker.send(DescribeAclsRequest(*acl))).resources:
                        continue


@contextmanager
def secure_kafka(directory: Path) -> Iterator[SecureKafka]:
    directory.mkdir(parents=True, exist_ok=True)
    password = secrets.token_hex(16)
    (directory / "password").write_text(f"{password}\n")
    for party in ("broker", "client"):
        write_self_signed(directory / f"{party}.crt", directory / f"{party}.key")
    listeners = {"SASL_SSL": f"{LOOPBACK}:{free_port()}", "SSL": f"{LOOPBACK}:{free_port()}"}
    logins = {
        "plain": f'plain.PlainLoginModule required user_{USER}="{password}"',
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        **{name.lower(): "scram.ScramLoginModule required" for name in _SCRAM},
    }
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:ANONYMOUS;User:{SPARE_USER}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": _write_keystore(directory),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "client.crt",
        "ssl.principal.mapping.rules": f"RULE:^CN=.*$/{USER}/",
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": ",".join(map(str.upper, logins)),
        "connections.max.reauth.ms": SESSION_S * 1000,
        **{
            f"listener.name.sasl_ssl.{name}.sasl.jaas.config": f"{_MODULES}.{it};"
            for name, it in logins.items()
        },
    }
    users = [
        f"--add-scram={name}=[name={user},password={password}]"
        for name in _SCRAM
        for user in (USER, SPARE_USER, TEAM_USER)
    ]
    with kafka(directory, listeners, settings, users) as broker:
        yield SecureKafka(broker.bootstrap, broker.server, listeners["SASL_SSL"], listeners["SSL"], directory)


def _write_keystore(directory: Path) -> Path:
    """Kafka wants the key as PKCS #8, in one file with its certificate."""
    key = serialization.load_pem_private_key((directory / "broker.key").read_bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (keystore := directory / "keystore.pem").write_bytes(key + (directory / "broker.crt").read_bytes())
    return keystore
