"""Runs a pod's first container as a real process, and reports the pod's status until it ends."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from subprocess import PIPE

from loadtest.stack.kubelet.failed_starts import is_never_ready
from loadtest.stack.kubelet.statuses import MERGING_CONDITIONS, back_off, exited, now, pod_status
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import pod_path
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.adapters.cluster.kubernetes.token_review import AUDIENCE
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.resources import ONE

RESTART_AFTER_S = 1
RETRY_AFTER_S = 0.5
MESSAGE_LINES, MESSAGE_BYTES = 80, 2048
"""How much of its log a failed container may have as its termination message."""

_CONTAINER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("container.py")))
_POD_IS_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Sandbox:
    """One running pod. Its working directory also holds its token and its log."""

    def __init__(self, connection: ApiConnection, pod: Json, root: Path) -> None:
        self._connection = connection
        self._pod = pod
        self._metadata = pod["metadata"]
        self._spec = pod["spec"]
        self._container: Json = self._spec["containers"][0]
        self._directory = root / self._metadata["namespace"] / self._metadata["name"]
        self._process: asyncio.subprocess.Process | None = None
        self._terminating = False
        self._restarts = 0
        self._last_state: Json = {}
        self.task = asyncio.create_task(self._run())

    def terminate(self, grace_s: float) -> None:
        """Send SIGTERM, and kill after the grace. As on a real kubelet, a second call changes nothing."""
        if self._terminating:
            return
        self._terminating = True
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGTERM)
        asyncio.get_running_loop().call_later(grace_s, self._kill)

    def destroy(self) -> None:
        """Kill the container at once, and report no status."""
        self._kill()
        self.task.cancel()

    def _kill(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    async def _run(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        await self._write_token()
        while not self._terminating:
            end = await self._run_once()
            failed = end["terminated"]["exitCode"] != 0
            policy = "Never" if self._terminating else self._spec["restartPolicy"]
            if policy == "Never" or (policy == "OnFailure" and not failed):
                await self._report("Failed" if failed else "Succeeded", end)
                return
            await self._report("Running", end)
            self._last_state = end
            # A real kubelet also backs off from the second exit on, though for longer.
            if self._restarts:
                await self._report("Running", back_off(self._pod))
            self._restarts += 1
            await asyncio.sleep(RESTART_AFTER_S)

    async def _run_once(self) -> Json:
        environment, container = self._environment(), self._container
        command = [_expand(word, environment) for word in (*container["command"], *container.get("args", ()))]
        limit_bytes = read_amounts(container["resources"].get("limits")).get("memory", 0) // ONE
        with (self._directory / "log").open("ab") as log:
            process = self._process = await asyncio.create_subprocess_exec(
                *(*_CONTAINER, str(limit_bytes), *command),
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                env=environment,
                cwd=self._directory,
            )
        if self._terminating:
            self._kill()
        started_at = now()
        await self._report("Running", {"running": {"startedAt": started_at}})
        assert process.stdout is not None
        # container.py prints nothing if SIGTERM came before it had started the program.
        code, reason = (await process.stdout.read()).decode().split() or ("143", "Error")
        await process.wait()
        return exited(int(code), reason, started_at, self._termination_message() if int(code) else "")

    def _termination_message(self) -> str:
        if self._container["terminationMessagePolicy"] != "FallbackToLogsOnError":
            return ""
        end = (self._directory / "log").read_bytes()[-MESSAGE_BYTES:]
        return b"".join(end.splitlines(keepends=True)[-MESSAGE_LINES:]).decode(errors="replace")

    def _environment(self) -> dict[str, str]:
        declared: dict[str, str] = {}
        for each in self._container.get("env", ()):
            if field := each.get("valueFrom", {}).get("fieldRef"):
                section, _, name = field["fieldPath"].partition(".")
                declared[each["name"]] = {"metadata": self._metadata, "spec": self._spec}[section][name]
            else:
                declared[each["name"]] = _expand(each.get("value", ""), declared)
        inherited = {"PATH": os.environ.get("PATH", os.defpath), "HOSTNAME": self._metadata["name"]}
        return inherited | declared | {"SUBLET_TOKEN_FILE": str(self._directory / "token")}

    async def _write_token(self) -> None:
        metadata = self._metadata
        account = (
            f"/api/v1/namespaces/{metadata['namespace']}/serviceaccounts/{self._spec['serviceAccountName']}"
        )
        pod = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        request = {"spec": {"audiences": [AUDIENCE], "boundObjectRef": pod, "expirationSeconds": 24 * 3600}}
        if answer := await self._request_until_answered(
            "POST", f"{account}/token", request, "application/json"
        ):
            (self._directory / "token").touch(0o600)
            (self._directory / "token").write_text(answer["status"]["token"])

    async def _report(self, phase: str, state: Json) -> None:
        status = pod_status(
            self._pod,
            phase,
            state,
            ready="running" in state and not is_never_ready(self._container),
            restarts=self._restarts,
            last_state=self._last_state,
        )
        path = pod_path(self._metadata["namespace"], self._metadata["name"])
        patch = {"metadata": {"uid": self._metadata["uid"]}, "status": status}
        await self._request_until_answered("PATCH", f"{path}/status", patch, MERGING_CONDITIONS)

    async def _request_until_answered(
        self, method: str, path: str, body: Json, content_type: str
    ) -> Json | None:
        """Retry until there is an answer or the pod is gone, because fault runs restart the API server."""
        while True:
            try:
                return await self._connection.request(method, path, body, content_type=content_type)
            except ClusterError as error:
                print(f"{path}: {error}", file=sys.stderr)
                if isinstance(error, StatusError) and error.code in _POD_IS_GONE:
                    return None
            await asyncio.sleep(RETRY_AFTER_S)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand variables as Kubernetes does: `$$` is `$`, and `$(NAME)` is that variable if it is set."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text)
