"""For tests that run a process in Linux namespaces of its own."""

import subprocess

import pytest

UNSHARE = ("unshare", "--map-root-user")

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["sh", "-c", " ".join([*UNSHARE, "--pid", "--fork", "--mount-proc", "true"])]).returncode
    != 0,
    reason="This host allows no user namespaces.",
)
