"""`python -m loadtest.stack.node COMMAND...` runs a command, such as pytest, in the network of a new node.

That network has no route out, so everything is installed and built first. The command then starts the
cluster with `loadtest.stack.node.cluster.real_node`.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from loadtest.stack.install import InstallError, conda_prefix
from loadtest.stack.kubernetes import control_plane, helm
from loadtest.stack.node.cluster import IMAGES
from loadtest.stack.node.images import build_images
from loadtest.stack.node.machine import NodeError, check_host, machine
from loadtest.stack.process import dying_with_parent
from loadtest.stack.servers.java import java


def install_servers() -> None:
    java("kafka.Kafka")
    conda_prefix("kubernetes", control_plane.PACKAGES)
    conda_prefix("helm", helm.PACKAGES)


def run(command: list[str]) -> int:
    check_host()
    # The node's other users, and the image's, must be able to read what is unpacked.
    os.umask(0o022)
    began = time.monotonic()
    with ThreadPoolExecutor() as threads:
        servers = threads.submit(install_servers)
        with machine() as node:
            node.path(IMAGES).mkdir()
            build_images(node.path(IMAGES))
            servers.result()
            print(f"Installing and building took {time.monotonic() - began:.0f} s.", file=sys.stderr)
            return subprocess.run(dying_with_parent(node.in_network(*command))).returncode


if __name__ == "__main__":
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    except (InstallError, NodeError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
