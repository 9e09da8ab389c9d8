"""How long a plain pod waits to run, with and without a Headroom.

The control plane is real. The node autoscaler and the kubelet are stand-ins, so no image is pulled. Each pod
needs a node of its own. The last case starts a second pod before the next spare node is up.
"""

import tempfile
import time
from pathlib import Path

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread
from loadtest.stack.kubernetes.control_plane import control_plane
from loadtest.stack.rigs.headroom import HeadroomRig, headroom_installation, headroom_rig

CORES = 3


def wait_s(rig: HeadroomRig, name: str) -> float:
    began = time.monotonic()
    pod = rig.start(name, CORES)
    if pod["status"]["phase"] != "Running":
        raise click.ClickException(f"Pod {name} did not run: {pod['status']}")
    return time.monotonic() - began


def measure(rig: HeadroomRig, repeats: int) -> dict[str, list[float]]:
    cold = [wait_s(rig, f"cold-{number}") for number in range(repeats)]
    rig.keep_warm(nodes=1)
    first, second = [], []
    for number in range(repeats):
        rig.until(rig.warm_nodes)
        first.append(wait_s(rig, f"first-{number}"))
        second.append(wait_s(rig, f"second-{number}"))
    return {"No Headroom": cold, "One spare node": first, "One spare node, just taken": second}


@click.command(help=__doc__)
@click.option("--boot", default=10, show_default=True, type=click.IntRange(1, 60), help="A node's seconds.")
@click.option("--repeats", default=5, show_default=True, type=click.IntRange(1))
def main(boot: int, repeats: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="sublet-warming-") as scratch,
        control_plane(Path(scratch)) as plane,
        headroom_installation(plane, Path(scratch)) as sublet,
        headroom_rig(plane, sublet, boot_s=boot, empty_for_s=600) as rig,
    ):
        cases = measure(rig, repeats)
    print_header(f"A node boots in {boot} s", "Wait")
    for name, waits in cases.items():
        print_row(name, spread(waits))


if __name__ == "__main__":
    main()
