"""Runs Kafka and a Kubernetes control plane with ten nodes, until Ctrl-C."""

import argparse
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from loadtest.stack.install import InstallError
from loadtest.stack.kubernetes.control_plane import control_plane
from loadtest.stack.process import ServerError
from loadtest.stack.servers.kafka import kafka

NODES = 10


def serve(directory: Path) -> None:
    with kafka(directory / "kafka") as broker, control_plane(directory / "kubernetes") as plane:
        for number in range(NODES):
            plane.add_node(f"node-{number}")
        print(f"Kafka and a control plane with {NODES} nodes are up, with their logs in {directory}.")
        print(f"\n  --kafka {broker.bootstrap} --kubeconfig {plane.kubeconfig}\n")
        print("Ctrl-C stops them and deletes their data.", flush=True)
        while broker.server.running:
            time.sleep(1)
        raise broker.server.failure("has stopped")


if __name__ == "__main__":
    argparse.ArgumentParser("python -m loadtest.stack", description=__doc__).parse_args()
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="sublet-stack-") as scratch:
            serve(Path(scratch))
    except (InstallError, ServerError) as error:
        sys.exit(str(error))
