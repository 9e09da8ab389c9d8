"""Builds this checkout's image and the last release's, and the two that the node would otherwise pull.

Builds have no network. A base image of Debian's Python stands in for `python:3.11-slim`, and its pip reads
wheels from a directory. Layers stay in the stack's cache, so a change under services/ rebuilds only the last.
"""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import yaml

from loadtest.stack import REPOSITORY
from loadtest.stack.install import InstallError, cache_directory, installed
from loadtest.stack.kubernetes.helm import CHART
from loadtest.stack.node.debian import give_to_node, root_filesystem
from loadtest.stack.node.machine import Machine, machine
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS

SUBLET = f"sublet:{yaml.safe_load((CHART / 'Chart.yaml').read_text())['appVersion']}"
PAUSE = DEFAULT_PLACEHOLDERS.image
"""The pause image, under the name that containerd and Sublet's placeholders ask for."""
RELEASED = "sublet:released"
"""The last release, from which an upgrade starts."""
RELEASED_SOURCE = REPOSITORY / "tests/stored/release-0.1.0.tar.xz"
"""From `git archive 5563189 services k8s/chart`. It is kept, since a checkout may have no history."""
ARCHIVES = {"sublet.tar": SUBLET, "released.tar": RELEASED, "pause.tar": PAUSE}

BASE = "localhost/python"
BASE_PACKAGES = ("python3", "python3-pip", "python-is-python3", "tzdata")
BASE_RECIPE = """
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
RUN printf '[global]\\nno-index = true\\nfind-links = /wheels\\n' > /etc/pip.conf
RUN python -m compileall -q -j0 /usr/lib/python3*
"""
PAUSE_RECIPE = """
FROM scratch
COPY catatonit /pause
USER 65535:65535
ENTRYPOINT ["/pause", "-P"]
"""


def build_images(output: Path) -> None:
    """Writes ARCHIVES into this directory."""
    base = root_filesystem("node-python", BASE_PACKAGES)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    clients = [*extras["postgres"], *extras["redis"], *extras["sqs"]]
    requirements = [*project["build-system"]["requires"], *project["project"]["dependencies"], *clients]
    pins = (REPOSITORY / "requirements.lock").read_text()
    # pip judges markers by the Python that downloads, and the image's may need more than that one.
    requirements += [pin.partition(" ;")[0] for pin in pins.splitlines() if "python_full_version" in pin]
    lock = hashlib.sha256(pins.encode()).hexdigest()[:12]

    # Checkouts may share the cache, and one with other requirements replaces the wheels and the layers.
    with (cache_directory() / "node-build.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        contents = [*requirements, *BASE_PACKAGES, f"requirements.lock ({lock})"]
        cache = installed("node-images", contents, lambda into: _download_wheels(requirements, base, into))
        give_to_node(output)
        with machine({cache: "/cache", base: "/base", output: "/output"}) as builder:
            _build(builder)


def unpack_release(directory: Path) -> None:
    with tarfile.open(RELEASED_SOURCE) as archive:
        archive.extractall(directory)


def _download_wheels(requirements: list[str], base: Path, cache: Path) -> None:
    version = (base / "usr/bin/python3").readlink().name.removeprefix("python")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    options = [f"--python-version={version}", f"--dest={cache / 'wheels'}", "--constraint=requirements.lock"]
    result = subprocess.run(
        [*command, *options, *requirements], cwd=REPOSITORY, capture_output=True, text=True
    )
    if result.returncode:
        raise InstallError(f"pip failed.\n{result.stderr}")
    give_to_node(cache)


def _build(builder: Machine) -> None:
    def buildah(*arguments: str) -> str:
        settings = ("BUILDAH_ISOLATION=chroot", "_CONTAINERS_USERNS_CONFIGURED=done")
        storage = ("--root=/cache/layers", "--runroot=/run/buildah", "--storage-driver=overlay")
        return builder.run(*settings, "buildah", *storage, *arguments)

    def build(tag: str, recipe: str, context: str, *options: str) -> None:
        buildah("build", "--pull-never", f"--tag={tag}", f"--file={recipe}", *options, context)

    if BASE not in buildah("images", "--format={{.Name}}").split():
        build(PAUSE, builder.write("/recipes/pause", PAUSE_RECIPE), "/usr/bin")
        build(BASE, builder.write("/recipes/base", BASE_RECIPE), "/base")
    _copy_context(builder.path("/source"))
    options = ("--layers", f"--build-arg=BASE={BASE}", "--volume=/cache/wheels:/wheels:ro")
    build(SUBLET, "/source/k8s/Dockerfile", "/source", *options)
    shutil.rmtree(builder.path("/source/services"))
    unpack_release(builder.path("/source"))
    give_to_node(builder.path("/source"))
    build(RELEASED, "/source/k8s/Dockerfile", "/source", *options)
    for archive, name in ARCHIVES.items():
        buildah("push", "--quiet", name, f"docker-archive:/output/{archive}:{name}")


def _copy_context(context: Path) -> None:
    """Copy the build context, because the node's root may not be allowed to read the checkout."""
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    for name in (".dockerignore", "k8s/Dockerfile", *(line[1:] for line in lines if line.startswith("!"))):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        copy = shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy
        copy(REPOSITORY / name, context / name)
    give_to_node(context)
