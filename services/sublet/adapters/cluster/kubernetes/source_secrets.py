"""Reads the Secret of a source. It gets one by name, so that a Role can list the names that it allows."""

import re
from base64 import b64decode
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import secret_path
from sublet.controllers.framework.cluster import NotGrantedError

SOURCE_LABEL = "sublet.dev/source"
"""Its value may be anything but `false`."""


async def source_secret(connection: ApiConnection, namespace: str, name: str) -> dict[str, bytes] | None:
    try:
        secret = await connection.if_found("GET", secret_path(namespace, name))
    except StatusError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        # Whoever writes the RoleBinding needs the account's name, which depends on how Sublet is installed.
        account = re.search(r'"system:serviceaccount:([^:"]+):([^"]+)"', str(error))
        who = f"the service account {account[1]}/{account[2]}" if account else "Sublet"
        raise NotGrantedError(f"{who} may not get the Secret {name}") from None
    if secret is None or secret["metadata"].get("labels", {}).get(SOURCE_LABEL, "false").lower() == "false":
        return None
    return {key: b64decode(value or "") for key, value in secret.get("data", {}).items()}
