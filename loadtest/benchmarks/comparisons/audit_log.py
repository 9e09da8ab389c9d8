"""Counts a program's calls to the API server, from the server's own audit log."""

import json
from collections import Counter
from pathlib import Path

from loadtest.stack.kubernetes.control_plane import ControlPlane

_LOG = "audit.log"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    # The stack's own programs call as the administrator.
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


def audit_options(directory: Path) -> list[str]:
    """Return the API server's flags that turn on the audit log."""
    (policy := directory / "audit-policy.json").write_text(json.dumps(_POLICY))
    return [f"--audit-policy-file={policy}", f"--audit-log-path={directory / _LOG}"]


class AuditedAccount:
    """A cluster-admin service account whose calls are in the audit log."""

    def __init__(self, plane: ControlPlane, directory: Path, name: str) -> None:
        self._log = directory / _LOG
        self._user = f"system:serviceaccount:default:{name}"
        plane.kubectl("create", "serviceaccount", name)
        plane.kubectl(
            "create", "clusterrolebinding", name, "--clusterrole=cluster-admin", f"--user={self._user}"
        )
        self.kubeconfig = plane.kubeconfig_for("default", name)

    def calls(self) -> Counter[str]:
        """Count the account's calls so far by kind, such as `get deployments/scale`."""
        *lines, _unfinished = self._log.read_text().split("\n")
        kinds = Counter[str]()
        for entry in map(json.loads, lines):
            if entry["user"]["username"] == self._user:
                about = entry.get("objectRef", {"resource": entry["requestURI"].partition("?")[0]})
                resource = "/".join(about[part] for part in ("resource", "subresource") if part in about)
                group = f".{about['apiGroup']}" if "metrics" in about.get("apiGroup", "") else ""
                kinds[f"{entry['verb']} {resource}{group}"] += 1
        return kinds
