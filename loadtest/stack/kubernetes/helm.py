"""Runs Helm with one given kubeconfig and its own home directory, so that it reaches no other cluster."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from loadtest.stack import REPOSITORY
from loadtest.stack.install import conda_prefix
from loadtest.stack.kubernetes.admin import RefusalError

PACKAGES = ("kubernetes-helm=3.19",)
CHART = REPOSITORY / "k8s/chart"


def helm(kubeconfig: Path, *args: str | Path, values: Mapping[str, object] | None = None) -> str:
    """The kubeconfig need not exist for the commands that reach no cluster."""
    home = kubeconfig.with_name("helm-home")
    command = [conda_prefix("helm", PACKAGES) / "bin/helm", f"--kubeconfig={kubeconfig}", *args]
    result = subprocess.run(
        command if values is None else [*command, "--values=-"],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        timeout=180,
        # HELM_KUBEAPISERVER and its like would override the kubeconfig.
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
    )
    if result.returncode:
        raise RefusalError(f"helm {args[0]}: {result.stderr.strip() or result.stdout.strip()}")
    return result.stdout
