"""Starts and controls the isolated machine that the node's programs run on, from outside it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from loadtest.stack import REPOSITORY
from loadtest.stack.node import cgroups
from loadtest.stack.node.debian import root_filesystem
from loadtest.stack.node.isolation import ROOT_ID

PACKAGES = (
    *("buildah", "catatonit", "conntrack", "containerd", "containernetworking-plugins", "dnsmasq-base"),
    *("findutils", "iproute2", "iptables", "mount", "runc", "util-linux"),
)
HOST_PROGRAMS = {"apt-get": "apt", "dpkg-deb": "dpkg", "nsenter": "util-linux", "tar": "tar"}
VARIABLE = "SUBLET_STACK_NODE"
"""Tells a command that runs in the machine's network where the machine is."""

_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


class NodeError(Exception):
    """The real node cannot run, or a command on it has failed. The text says why."""


@dataclass(frozen=True)
class Machine:
    pid: int
    """The host's process id of the machine's PID 1."""
    cgroups: list[str]
    root: str

    @classmethod
    def from_environment(cls) -> Self:
        if VARIABLE not in os.environ:
            raise NodeError("Tests on the real node must run in its network. Run them with `make test-node`.")
        return cls(**json.loads(os.environ[VARIABLE]))

    def in_network(self, *command: str) -> list[str]:
        """Wrap a command of the host's so that it runs in the machine's network, and reaches nothing else."""
        variable = f"{VARIABLE}={json.dumps(asdict(self))}"
        return ["nsenter", f"--target={self.pid}", "--net", "env", variable, *command]

    def inside(self, *command: str) -> list[str]:
        """Wrap a command of the machine's so that it runs in all of the machine's namespaces and cgroups."""
        namespaces = ("--user", "--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup")
        return [
            *("sh", "-c", _JOIN_CGROUPS, "sh", *self.cgroups, "--"),
            *("nsenter", f"--target={self.pid}", *namespaces),
            *("/usr/bin/env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin", "HOME=/root", *command),
        ]

    def run(self, *command: str) -> str:
        result = subprocess.run(self.inside(*command), input="", capture_output=True, text=True)
        if result.returncode:
            raise NodeError(f"`{' '.join(command)}` failed on the node:\n{result.stdout}{result.stderr}")
        return result.stdout

    def path(self, inside: str) -> Path:
        return Path(self.root + inside)

    def write(self, inside: str, text: str) -> str:
        file = self.path(inside)
        self.run("mkdir", "--parents", str(Path(inside).parent))
        # Write and then rename, so that a program that watches the file never reads half of it.
        draft = file.with_name(f".{file.name}")
        draft.write_text(text)
        os.chown(draft, ROOT_ID, ROOT_ID)
        draft.rename(file)
        return inside


def check_host() -> None:
    """Raises NodeError, with every reason why this host cannot run the node."""
    if sys.platform != "linux":
        raise NodeError("The real node needs Linux.")
    if obstacles := list(_obstacles()):
        raise NodeError("\n- ".join(["This host cannot run the real node:", *obstacles]))


def _obstacles() -> Iterator[str]:
    if os.geteuid():
        yield "It needs root, to make cgroups and to map user ids."
    for program, package in HOST_PROGRAMS.items():
        if not shutil.which(program):
            yield f"It needs {program}, from Debian's package {package}."
    hierarchies = cgroups.hierarchies()
    if missing := cgroups.CONTROLLERS.difference(*(options.split(",") for options in hierarchies)):
        yield (
            f"It needs cgroup v1, which lacks these controllers here: {', '.join(sorted(missing))}. "
            "Boot with systemd.unified_cgroup_hierarchy=0."
        )
    elif not os.geteuid() and not all(os.access(group, os.W_OK) for group in hierarchies.values()):
        yield f"It needs to make cgroups, and cannot write to its own under {cgroups.MOUNTS}."
    if not int(Path("/proc/sys/user/max_user_namespaces").read_text()):
        yield "It needs user namespaces, and user.max_user_namespaces is 0."
    if not Path("/proc/sys/net/bridge").exists():
        yield "It needs the kernel module br_netfilter, for Services. Run `modprobe br_netfilter`."


def programs() -> Path:
    return root_filesystem("node", PACKAGES)


@contextmanager
def machine(shared: Mapping[Path, str] = {}) -> Iterator[Machine]:
    """Start a machine with these host directories mounted in it. Nothing of it is left afterwards."""
    original = programs()
    directory = Path(tempfile.mkdtemp(prefix="sublet-node-"))
    try:
        os.chown(directory, ROOT_ID, ROOT_ID)
        subprocess.run(["cp", "--archive", "--reflink=auto", original, directory], check=True)
    except BaseException:
        shutil.rmtree(directory)
        raise
    mounts = [str(each) for pair in shared.items() for each in pair]
    with subprocess.Popen(
        [sys.executable, "-m", "loadtest.stack.node.isolation", directory, *mounts],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=REPOSITORY,
        # The holder must survive a Ctrl-C, so that it can clean up.
        start_new_session=True,
    ) as holder:
        assert holder.stdout is not None
        if not (line := holder.stdout.readline()):
            raise NodeError("This host refused to make the node's namespaces or cgroups. The cause is above.")
        yield Machine(**json.loads(line), root=str(directory / "root"))
    if holder.returncode:
        raise NodeError("The node's cgroups or files could not be removed. The cause is above.")
