"""Root filesystems made of Debian packages. They are only unpacked, so none of their scripts runs."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from loadtest.stack.install import InstallError, installed
from loadtest.stack.node.isolation import ROOT_ID

ESSENTIALS = ("base-files", "coreutils", "dash", "libc-bin", "netbase")
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}


def root_filesystem(name: str, packages: Sequence[str]) -> Path:
    """Unpack these packages and their dependencies from the host's apt sources, for the node's root."""
    wanted = [*ESSENTIALS, *packages]
    return installed(name, wanted, lambda directory: _unpack(wanted, directory / "root")) / "root"


def give_to_node(directory: Path) -> None:
    subprocess.run(["chown", "-R", "--no-dereference", f"{ROOT_ID}:{ROOT_ID}", directory], check=True)


def _unpack(packages: Sequence[str], root: Path) -> None:
    for merged in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / merged).mkdir(parents=True)
        (root / merged).symlink_to(f"usr/{merged}")
    with tempfile.TemporaryDirectory(prefix="sublet-apt-") as state:
        for package in _download(packages, Path(state)):
            files = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True)
            subprocess.run(
                ["tar", "-x", "--keep-directory-symlink"], input=files.stdout, cwd=root, check=True
            )
    for name, text in FILES.items():
        (root / name).write_text(text)
    give_to_node(root)


def _download(packages: Sequence[str], state: Path) -> list[Path]:
    """Download with private package lists and an empty status, so that apt fetches every dependency."""
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True)
    (state / "status").touch()
    # apt reads this after the host's settings, and it clears the hooks that would change the host's caches.
    (state / "apt.conf").write_text(
        f'Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";\n'
        'APT::Sandbox::User "root"; APT::Install-Recommends "false"; Acquire::Languages "none";\n'
        "#clear APT::Update;\n#clear DPkg;\n"
    )

    def apt(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = ["apt-get", "--quiet", "--yes", f"--config-file={state / 'apt.conf'}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})

    # A source that fails matters only if a package is then missing.
    update, download = apt("update"), apt("install", "--download-only", *packages)
    if download.returncode:
        raise InstallError(f"apt-get failed.\n{update.stderr}{download.stderr}")
    return sorted(state.glob("archives/*.deb"))
