"""Apache Airflow from PyPI, in an environment of its own, with the versions that airflow.lock pins."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from loadtest.stack.install import InstallError, installed
from loadtest.stack.process import Server

LOCK = Path(__file__).with_name("airflow.lock")


def airflow_run(dag: Path, kubeconfig: Path, home: Path, environment: dict[str, str]) -> Server:
    """A process that runs the DAG of that file's name once, and exits. It knows only this kubeconfig."""
    contents = f"the packages of {LOCK.name} ({hashlib.sha256(LOCK.read_bytes()).hexdigest()[:12]})"
    airflow = installed("airflow", [contents], _install) / "bin" / "airflow"
    connection = {
        "conn_type": "kubernetes",
        "extra": {"in_cluster": False, "kube_config_path": str(kubeconfig)},
    }
    settings = {
        "PATH": os.defpath,
        "HOME": str(home),
        "KUBECONFIG": str(kubeconfig),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dag.parent),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(connection),
        **environment,
    }
    # An empty environment keeps out the caller's own Airflow, and any cluster that it may run in.
    alone = ["env", "-i", *(f"{name}={value}" for name, value in settings.items())]
    steps = '"$0" db migrate && exec "$0" dags test "$1"'
    return Server("Airflow", [*alone, "sh", "-c", steps, airflow, dag.stem], log=home / "airflow.log")


def _install(prefix: Path) -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for arguments in (
        ["venv", f"--python={sys.executable}", prefix],
        ["pip", "sync", f"--python={prefix}", LOCK],
    ):
        result = subprocess.run([*uv, *map(str, arguments)], capture_output=True, text=True)
        if result.returncode:
            raise InstallError(result.stderr)
