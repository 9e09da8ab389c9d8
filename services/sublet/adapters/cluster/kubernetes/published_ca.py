"""Publishes the gateway's CA certificate in ConfigMaps, where the gateway's clients find it."""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from pathlib import Path

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
from sublet.controllers.framework.cluster import ClusterError

log = logging.getLogger("sublet.gateway")

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_LOOK_EVERY_S = 1
_REPEAT_AFTER_S = 300
"""The patch is repeated in case a ConfigMap was recreated. A patch that changes nothing is not stored."""
_RETRY_AFTER_S = 5
_OVERLAP_S = 600
"""How long a replaced CA stays published, for gateways whose kubelets have yet to update the Secret."""


async def publish_ca(connection: ApiConnection, file: Path, config_maps: Sequence[tuple[str, str]]) -> None:
    """Run until cancelled. While the file does not exist, the ConfigMaps are left as they are."""
    current = previous = published = ""
    replaced_at = 0.0
    due = dict.fromkeys(config_maps, 0.0)
    last_errors: dict[tuple[str, str], str] = {}
    while True:
        now = time.monotonic()
        if (found := _read(file)) and found != current:
            current, previous, replaced_at = found, current, now
        if published != (published := current + (previous if now < replaced_at + _OVERLAP_S else "")):
            due = dict.fromkeys(config_maps, 0.0)
        for each in [each for each in due if published and due[each] <= now]:
            try:
                path = "/api/v1/namespaces/{}/configmaps/{}".format(*each)
                await connection.patch(path, {"data": {"ca.crt": published}})
            except ClusterError as error:
                if last_errors.get(each) != str(error):
                    log.warning("Cannot publish the CA in the ConfigMap %s/%s: %s", *each, error)
                due[each], last_errors[each] = now + _RETRY_AFTER_S, str(error)
            else:
                due[each], last_errors[each] = now + _REPEAT_AFTER_S, ""
        await asyncio.sleep(_LOOK_EVERY_S)


def _read(file: Path) -> str:
    """Return only the certificates: the file may also hold a key, and every pod can read the ConfigMap."""
    try:
        found = _CERTIFICATE.findall(file.read_bytes())
    except OSError:
        return ""
    return "".join(f"{each.decode()}\n" for each in found)
