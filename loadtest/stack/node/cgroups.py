"""The node's subtree of each cgroup v1 hierarchy. The kubelet rearranges cgroups, but only in there."""

import os
import time
from contextlib import suppress
from pathlib import Path

MOUNTS = Path("/sys/fs/cgroup")
CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"}
LIMITS = {"memory.limit_in_bytes": "6G", "pids.max": "4000"}
REMOVE_TIMEOUT_S = 30


def hierarchies() -> dict[str, Path]:
    """This process's cgroup in each v1 hierarchy, by its mount options, such as `cpu,cpuacct`."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {options: mount_point(options) / path[1:] for _, options, path in lines if options}


def mount_point(options: str) -> Path:
    return MOUNTS / options.removeprefix("name=")


def create(name: str, owner: int) -> list[Path]:
    """Create the node's cgroups, and return the ones that its processes join.

    They lie below this process's own cgroups, whose limits still apply. The node's limits are set one level
    above the cgroups that it owns, so that it cannot raise them.
    """
    delegated = []
    for parent in hierarchies().values():
        limited, own = parent / name, parent / name / "node"
        own.mkdir(parents=True)
        for setting, value in LIMITS.items():
            if (limited / setting).exists():
                (limited / setting).write_text(value)
        # A new cpuset is empty, and takes no process until it is filled.
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (parent / setting).exists():
                for group in (limited, own):
                    (group / setting).write_text((parent / setting).read_text())
        for path in (own, *own.iterdir()):
            os.chown(path, owner, owner)
        delegated.append(own)
    return delegated


def remove(name: str) -> None:
    """A cgroup is busy until its killed processes have gone, so this retries."""
    deadline = time.monotonic() + REMOVE_TIMEOUT_S
    for parent in hierarchies().values():
        while (parent / name).exists():
            for group, _, _ in os.walk(parent / name, topdown=False):
                with suppress(OSError):
                    Path(group).rmdir()
            if time.monotonic() > deadline:
                raise TimeoutError(f"The cgroup {parent / name} is still in use.")
            time.sleep(0.02)
