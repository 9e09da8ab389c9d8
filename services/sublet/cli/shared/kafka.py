"""The options for connecting to Kafka, and the bus that is built from them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import click

from sublet.cli.shared.errors import reading_credentials
from sublet.cli.shared.options import FILE, env_option, option_group, url

if TYPE_CHECKING:
    from sublet.adapters.bus.kafka import KafkaBus
    from sublet.adapters.bus.kafka.settings import Account, PasswordLogin, TokenLogin
    from sublet.adapters.credentials import Tls

_MECHANISMS = click.Choice(["plain", "scram-sha-256", "scram-sha-512", "oauthbearer"], case_sensitive=False)
_PASSWORD = "SUBLET_KAFKA_PASSWORD"
"""The password has no flag, because any user of a machine can read a command line."""


class KafkaFlags(TypedDict):
    kafka: str | None
    kafka_tls: bool
    kafka_ca_file: Path | None
    kafka_cert_file: Path | None
    kafka_key_file: Path | None
    kafka_sasl: str | None
    kafka_username: str | None
    kafka_password_file: Path | None
    kafka_token_file: Path | None
    kafka_oauth_url: str | None
    kafka_oauth_scope: str | None


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", text):
        raise ValueError("a topic's name has only letters, digits, dots, dashes and underscores")
    return text


kafka_options = option_group(
    env_option("--kafka", metavar="HOST:PORT,...", help="Kafka's bootstrap servers."),
    env_option(
        "--topic-prefix",
        type=_prefix,
        metavar="TEXT",
        default="sublet",
        help="The prefix of all topic names, which keeps installations apart.",
    ),
    env_option(
        "--kafka-tls", is_flag=True, help="Connect over TLS. Each of the next three options implies this."
    ),
    env_option("--kafka-ca-file", type=FILE, help="The CA that signed the brokers' certificates."),
    env_option("--kafka-cert-file", type=FILE, help="A client certificate, for mutual TLS."),
    env_option("--kafka-key-file", type=FILE, help="The client certificate's private key."),
    env_option("--kafka-sasl", type=_MECHANISMS, help="The SASL mechanism. The default is no login."),
    env_option("--kafka-username", metavar="NAME", help="The SASL username, or the OAuth client ID."),
    env_option("--kafka-password-file", type=FILE, help=f"A file with the password. Or set {_PASSWORD}."),
    env_option("--kafka-token-file", type=FILE, help="An oauthbearer token, read for each connection."),
    env_option("--kafka-oauth-url", type=url, help="An OAuth endpoint that issues oauthbearer tokens."),
    env_option("--kafka-oauth-scope", help="The scope to request from that endpoint."),
)
"""A command receives these as `topic_prefix` and the keywords of `KafkaFlags`."""


def kafka_bus(flags: KafkaFlags) -> KafkaBus:
    from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings

    if not flags["kafka"]:
        raise click.UsageError("Name the brokers with --kafka HOST:PORT.")
    with reading_credentials():
        return KafkaBus(KafkaSettings(flags["kafka"], _tls(flags), _login(flags)))


def _tls(flags: KafkaFlags) -> Tls | None:
    from sublet.adapters.credentials import Tls

    tls = Tls(flags["kafka_ca_file"], flags["kafka_cert_file"], flags["kafka_key_file"])
    if (tls.cert_file is None) != (tls.key_file is None):
        raise click.UsageError("--kafka-cert-file and --kafka-key-file go together.")
    if not flags["kafka_tls"] and tls == Tls():
        return None
    tls.context()
    return tls


def _login(flags: KafkaFlags) -> PasswordLogin | TokenLogin | None:
    from sublet.adapters.bus.kafka.settings import PasswordLogin

    mechanism = flags["kafka_sasl"]
    if mechanism == "oauthbearer":
        return _token_login(flags)
    if flags["kafka_token_file"] or flags["kafka_oauth_url"]:
        raise click.UsageError("--kafka-token-file and --kafka-oauth-url need --kafka-sasl oauthbearer.")
    if mechanism:
        return PasswordLogin(mechanism.upper(), _account(flags))
    if flags["kafka_username"] or flags["kafka_password_file"] or os.environ.get(_PASSWORD):
        raise click.UsageError("A username or a password needs --kafka-sasl, to name the mechanism.")
    return None


def _token_login(flags: KafkaFlags) -> TokenLogin:
    import asyncio

    from sublet.adapters.bus.kafka.settings import TokenLogin
    from sublet.adapters.credentials import read_secret

    file = flags["kafka_token_file"]
    server = flags["kafka_oauth_url"]
    if file and not server:
        read_secret(file)
        return TokenLogin(lambda: asyncio.to_thread(read_secret, file))
    if server and not file:
        from sublet.adapters.bus.kafka.oauth import ClientCredentials

        grant = ClientCredentials(server, _account(flags), flags["kafka_oauth_scope"], flags["kafka_ca_file"])
        return TokenLogin(grant.token)
    raise click.UsageError("--kafka-sasl oauthbearer needs either --kafka-token-file or --kafka-oauth-url.")


def _account(flags: KafkaFlags) -> Account:
    from sublet.adapters.bus.kafka.settings import Account

    username = flags["kafka_username"]
    password = flags["kafka_password_file"] or os.environ.get(_PASSWORD)
    if not (username and password):
        raise click.UsageError(f"Give --kafka-username, and --kafka-password-file or {_PASSWORD}.")
    if isinstance(password, str):
        try:
            password.encode()
        except UnicodeEncodeError:
            raise click.UsageError(f"{_PASSWORD} is not UTF-8.") from None
    account = Account(username, password)
    account.secret()
    return account
