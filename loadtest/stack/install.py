"""Installs the stack's programs into a cache directory, once for each version."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler

from loadtest.stack import REPOSITORY


class InstallError(Exception):
    """A program could not be installed. The text says which, why, and what to do."""


def cache_directory() -> Path:
    return Path(os.environ.get("SUBLET_STACK_CACHE") or REPOSITORY / ".stack").resolve()


def conda_prefix(name: str, specs: Sequence[str]) -> Path:
    """Return a directory that holds these conda-forge packages, with their programs under `bin`."""

    def fill(prefix: Path) -> None:
        # Use another thread, because the caller's may already be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _install_packages(prefix, specs)).result()

    return installed(name, specs, fill)


def installed(name: str, contents: Sequence[str], fill: Callable[[Path], None]) -> Path:
    """Return the cache's directory `name`. Call `fill` unless it already holds these contents."""
    directory = cache_directory() / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    # Conda writes a prefix's path into its files, so a prefix cannot be built elsewhere and renamed. A
    # receipt, written last, marks it as complete. It includes the path, so a moved checkout reinstalls.
    receipt = directory / ".receipt"
    expected = "\n".join([str(directory), *contents])

    with (directory.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if receipt.exists() and receipt.read_text() == expected:
            return directory

        print(f"Installing {name} into {directory}. This happens once.", file=sys.stderr)
        receipt.unlink(missing_ok=True)
        shutil.rmtree(directory, ignore_errors=True)
        try:
            directory.mkdir()
            fill(directory)
        except Exception as error:
            raise InstallError(
                f"Could not install {', '.join(contents)} into {directory}: {error}\n"
                "The first run needs to reach the package registries. Trying again is safe."
            ) from error
        receipt.write_text(expected)
    return directory


async def _install_packages(prefix: Path, specs: Sequence[str]) -> None:
    downloads = cache_directory() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False, show_progress=False
    )
