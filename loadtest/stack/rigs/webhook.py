"""Sublet's webhook as a local process, which the API server calls as the chart configures it."""

import base64
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.kubernetes.helm import CHART, helm
from loadtest.stack.process import LOOPBACK, Server, free_port
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.sublet import sublet_server

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class Webhook(NamedTuple):
    server: Server
    url: str
    certificate: Path


@contextmanager
def running_webhook(plane: ControlPlane, directory: Path, home: str = "default") -> Iterator[Webhook]:
    """`home` has the failsafes' Leases. The default is that of `installed`, whose processes name none."""
    port, name = free_port(), f"sublet-{secrets.token_hex(4)}"
    certificate, key, log = (directory / f"webhook.{suffix}" for suffix in ("crt", "key", "log"))
    write_self_signed(certificate, key)
    flags = [f"--kubeconfig={plane.kubeconfig}", f"--namespace={home}"]
    flags += [f"--webhook-listen={LOOPBACK}:{port}", f"--tls-cert={certificate}", f"--tls-key={key}"]
    with sublet_server("run", "webhook", *flags, log=log, ready=lambda: "Listening" in log.read_text()) as it:
        webhook = Webhook(it, f"https://{LOOPBACK}:{port}", certificate)
        configuration = _configuration(plane, home, webhook) | {"metadata": {"name": name}}
        plane.admin.request("POST", _CONFIGURATIONS, configuration)
        try:
            yield webhook
        finally:
            plane.admin.request("DELETE", f"{_CONFIGURATIONS}/{name}")


def _configuration(plane: ControlPlane, home: str, webhook: Webhook) -> Json:
    """The chart's, with the process's address in place of a Service, which this stack lacks."""
    options = f"--namespace={home}", "--show-only=templates/webhook.yaml", "--kube-version=1.34.0"
    rendered = helm(plane.kubeconfig, "template", *options, "sublet", CHART, values={"bus": "memory"})
    [found] = [dict(each) for each in yaml.safe_load_all(rendered) if "webhooks" in each]
    bundle = base64.b64encode(webhook.certificate.read_bytes()).decode()
    for hook in found["webhooks"]:
        path = hook["clientConfig"]["service"]["path"]
        hook["clientConfig"] = {"url": webhook.url + path, "caBundle": bundle}
    return found
