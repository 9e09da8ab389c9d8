"""A Prometheus on loopback. With nothing to scrape, it can still answer a query such as `vector(7)`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from loadtest.stack.install import conda_prefix
from loadtest.stack.process import LOOPBACK, Server, free_port

PACKAGES = ("prometheus=2.34.0",)


@contextmanager
def prometheus(
    directory: Path,
    ports: Sequence[int] = (),
    rules: Sequence[Path] = (),
    *,
    scrape_interval: str = "2s",
    web: Mapping[str, object] | None = None,
) -> Iterator[str]:
    """Yield the URL of a Prometheus that scrapes these loopback ports. Invalid rules fail its start.

    `web` is its web configuration, which has the settings for TLS and passwords.
    """
    port, log, web = free_port(), directory / "prometheus.log", web or {}
    job = {"job_name": "sublet", "static_configs": [{"targets": [f"{LOOPBACK}:{each}" for each in ports]}]}
    contents = {
        "global": {"scrape_interval": scrape_interval, "evaluation_interval": "2s"},
        "rule_files": [str(each) for each in rules],
        "scrape_configs": [job],
    }
    (settings := directory / "prometheus.yaml").write_text(json.dumps(contents))
    (web_settings := directory / "prometheus-web.yaml").write_text(json.dumps(web))
    log.unlink(missing_ok=True)
    command = [
        str(conda_prefix("prometheus", PACKAGES) / "bin" / "prometheus"),
        f"--config.file={settings}",
        f"--web.config.file={web_settings}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    # The readiness endpoint would ask for the password and the client's certificate too.
    with Server("Prometheus", command, log=log, ready=lambda: "Server is ready" in log.read_text()):
        yield f"{'https' if 'tls_server_config' in web else 'http'}://{LOOPBACK}:{port}"
