"""A Prometheus on loopback. With nothing to scrape, it can still answer a query such as `vector(7)`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from loadtest.stack.install import conda_prefix
from loadtest.stack.process import LOOPBACK, Server, free_port

PACKAGES = ("prometheus=2.34.0",)


@contextmanager
def prometheus(directory: Path, ports: Sequence[int] = (), rules: Sequence[Path] = ()) -> Iterator[str]:
    """Yield the URL of a Prometheus that scrapes these loopback ports. Invalid rules fail its start."""
    port = free_port()
    job = {"job_name": "sublet", "static_configs": [{"targets": [f"{LOOPBACK}:{each}" for each in ports]}]}
    contents = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(each) for each in rules],
        "scrape_configs": [job],
    }
    (settings := directory / "prometheus.yaml").write_text(json.dumps(contents))
    command = [
        str(conda_prefix("prometheus", PACKAGES) / "bin" / "prometheus"),
        f"--config.file={settings}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    with Server("Prometheus", command, log=directory / "prometheus.log", ready=lambda: _is_ready(port)):
        yield f"http://{LOOPBACK}:{port}"


def _is_ready(port: int) -> bool:
    with closing(HTTPConnection(LOOPBACK, port, timeout=1)) as connection:
        connection.request("GET", "/-/ready")
        return connection.getresponse().status == 200
