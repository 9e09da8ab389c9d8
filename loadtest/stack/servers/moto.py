"""Moto's server on loopback, which stands in for Amazon SQS and checks signatures as AWS does."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.process import LOOPBACK, Server, free_port, listens

REGION = "eu-west-1"
NO_OUTSIDE_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
}
"""This environment keeps botocore from the machine's own settings, and from the metadata service."""


@dataclass(frozen=True)
class MotoServer:
    port: int
    secret: dict[str, str]
    """A source's Secret, with the server's certificate and the keys of a user who may use SQS."""
    sqs: Any
    """A botocore client with those keys."""


@contextmanager
def moto(directory: Path) -> Iterator[MotoServer]:
    """It serves TLS. The caller's environment must include `NO_OUTSIDE_AWS`."""
    port, session = free_port(), botocore.session.Session()
    certificate, private_key = directory / "crt", directory / "key"
    write_self_signed(certificate, private_key)
    command = [sys.executable, "-m", "moto.server", f"--host={LOOPBACK}", f"--port={port}"]
    command += [f"--ssl-cert={certificate}", f"--ssl-key={private_key}"]
    # The first three requests make the user, and every later one must be signed with its keys.
    environment = NO_OUTSIDE_AWS | {"INITIAL_NO_AUTH_ACTION_COUNT": "3"}

    def client(service: str, key_id: str, secret_key: str) -> Any:
        return session.create_client(
            service,
            REGION,
            endpoint_url=f"https://{LOOPBACK}:{port}",
            verify=str(certificate),
            aws_access_key_id=key_id,
            aws_secret_access_key=secret_key,
            config=Config(proxies={}),
        )

    with Server(
        "Moto", command, log=directory / "moto.log", ready=lambda: listens(port), environment=environment
    ):
        iam = client("iam", "dummy-key-id", "dummy-secret-key")
        policy = {
            "Version": "2012-10-17",
            "Statement": [{"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}],
        }
        iam.create_user(UserName="team")
        iam.put_user_policy(UserName="team", PolicyName="sqs", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="team")["AccessKey"]
        keys = {"accessKeyId": key["AccessKeyId"], "secretAccessKey": key["SecretAccessKey"]}
        yield MotoServer(port, keys | {"ca.crt": certificate.read_text()}, client("sqs", *keys.values()))
