"""`python -m loadtest.stack.node.isolation DIRECTORY [SOURCE TARGET]...` holds the node's namespaces.

DIRECTORY/root becomes the node's root, with each SOURCE of the host mounted at its TARGET. Root in there is
an unprivileged user outside, so the kernel itself refuses it every machine-wide setting.

It prints one line of JSON, with the node's PID 1 and cgroups. When standard input closes, as it also does if
the caller is killed, every process of the node dies, and the cgroups and the directory are removed.
"""

import ctypes
import json
import os
import shutil
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from itertools import cycle, islice
from pathlib import Path
from typing import NoReturn

from loadtest.stack.node import cgroups

ROOT_ID = 300_000
"""The host's user and group id for the node's root. The node's other ids follow it."""
HOSTNAME = "real-node"
CORES = 8
"""What the kubelet reports, whatever the host has."""
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 0x100000
DETACH = 0x2

_libc = ctypes.CDLL(None, use_errno=True)


def hold(directory: Path, shared: Mapping[str, str]) -> None:
    try:
        groups = cgroups.create(directory.name, ROOT_ID)
        ours, theirs = socket.socketpair()
        child = _fork(lambda: _isolate(directory, shared, groups, theirs))
        theirs.close()
        if ours.recv(1):
            for ids in ("uid_map", "gid_map"):
                Path(f"/proc/{child}/{ids}").write_text(f"0 {ROOT_ID} 65536")
            ours.send(b".")
        if pid := ours.makefile().read():
            print(json.dumps({"pid": int(pid), "cgroups": list(map(str, groups))}), flush=True)
        os.waitpid(child, 0)
    finally:
        cgroups.remove(directory.name)
        shutil.rmtree(directory)


def _isolate(directory: Path, shared: Mapping[str, str], groups: list[Path], parent: socket.socket) -> None:
    hierarchies = list(cgroups.hierarchies())
    for group in groups:
        (group / "cgroup.procs").write_text("0")
    # All later paths are relative, because the node's root may not be allowed into the directories above.
    os.chdir(directory)
    _call("unshare", NEW_MOUNT)
    _mount("none", "/", flags=RECURSIVE | PRIVATE)
    for source, target in shared.items():
        _mount(source, f"root{target}", flags=BIND)

    _call("unshare", NEW_USER)
    parent.send(b".")
    parent.recv(1)
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)
    _call("unshare", NEW_MOUNT | NEW_CGROUP | NEW_UTS | NEW_IPC | NEW_PID | NEW_NETWORK)
    init = _fork(lambda: _become_init(hierarchies, parent))
    parent.close()
    os.waitpid(init, 0)


def _become_init(hierarchies: list[str], parent: socket.socket) -> NoReturn:
    pid_outside = Path("/proc/self").readlink().name
    socket.sethostname(HOSTNAME)
    _mount("root", "root", flags=BIND | RECURSIVE)
    os.chdir("root")
    _mount_kernel_filesystems(hierarchies)
    _list_cores()
    _call("pivot_root", b".", b".")
    _call("umount2", b".", DETACH)
    os.chdir("/")
    _mount("none", "/", flags=RECURSIVE | SHARED)
    parent.send(pid_outside.encode())
    os.execve("/usr/bin/catatonit", ["catatonit", "--", "/usr/bin/cat"], {})


def _mount_kernel_filesystems(hierarchies: list[str]) -> None:
    _mount("proc", "proc", "proc")
    # Only the settings of the node's own network can be written.
    _mount("proc/sys/net", "proc/sys/net", flags=BIND)
    _mount("proc/sys", "proc/sys", flags=BIND | RECURSIVE)
    _mount("none", "proc/sys", flags=BIND | REMOUNT | READ_ONLY)
    _mount("sysfs", "sys", "sysfs")
    for target in ("run", "dev", "dev/shm", "sys/fs/cgroup"):
        _mount("tmpfs", target, "tmpfs")
    for options in hierarchies:
        target = f".{cgroups.mount_point(options)}"
        _mount("cgroup", target, "cgroup", f"none,{options}" if options.startswith("name=") else options)
    for device in DEVICES:
        Path("dev", device).touch()
        _mount(f"/dev/{device}", f"dev/{device}", flags=BIND)
    Path("dev/fd").symlink_to("/proc/self/fd")


def _list_cores() -> None:
    """Lists the real CPUs several times, as cpu1, cpu01 and so on. Made-up ids crash the kubelet."""
    system = Path("sys/devices/system")
    online = (system / "cpu/online").read_bytes()
    for name in ("node", "cpu"):
        _mount("tmpfs", str(system / name), "tmpfs")
    for core, real in enumerate(islice(cycle(sorted(os.sched_getaffinity(0))), CORES)):
        for parent in ("node/node0", "cpu"):
            topology = system / parent / f"cpu{'0' * core}{real}" / "topology"
            topology.mkdir(parents=True)
            (topology / "core_id").write_text(f"{core}\n")
            (topology / "physical_package_id").write_text("0\n")
    (system / "cpu/online").write_bytes(online)
    (system / "node/node0/distance").write_text("10\n")
    (system / "node/node0/meminfo").write_text(f"Node 0 {Path('proc/meminfo').read_text().splitlines()[0]}\n")


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _mount(source: str, target: str, kind: str = "", options: str = "", flags: int = 0) -> None:
    if not Path(target).exists():
        Path(target).mkdir()
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), options.encode())


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}{arguments}: {os.strerror(number)}")


if __name__ == "__main__":
    hold(Path(sys.argv[1]), dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
