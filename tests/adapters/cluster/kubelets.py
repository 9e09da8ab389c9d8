"""The three kubelets that Sublet is tested on, as worlds that run a container by the name of what it does."""

import math
import secrets
import time
from contextlib import contextmanager

from loadtest.stack import manifests
from loadtest.stack.faulty_cluster import FIRST_BACKOFF_S, FaultyCluster
from loadtest.stack.faulty_cluster.embedded import ExtendedEmbeddedCluster
from loadtest.stack.node import images
from sublet.adapters.cluster.simulated.placeholders import NAMESPACE
from sublet.controllers.framework.cluster import Failure
from tests.adapters.cluster.worlds import EmbeddedWorld, KubernetesWorld

REQUESTS = {"cpu": "100m", "memory": "32Mi"}
SCRIPTS = {
    "obeys sigterm": "trap 'exit 0' TERM; echo listening; sleep 1000 & wait",
    "ignores sigterm": "trap '' TERM; echo listening; exec sleep 1000",
    "exits 0": "exit 0",
    "exits 3": "exit 3",
    "outgrows its memory": "exec dd if=/dev/zero of=/dev/null bs=64M count=1000",
    "outgrows its storage": "trap 'exit 0' TERM; head -c 20M /dev/zero > /tmp/full; sleep 1000 & wait",
}
"""A behaviour is one of these, or one of `manifests.FAULTS`."""

_NO_SECRET = f'secret "{manifests.MISSING_SECRET}" not found'
SIMULATED_FAILURES = {
    "bad image": Failure("ImagePullBackOff", f'Back-off pulling image "{manifests.MISSING_IMAGE}"'),
    "missing secret": Failure("CreateContainerConfigError", _NO_SECRET),
    "missing secret volume": Failure("FailedMount", _NO_SECRET),
    "crash": Failure("CrashLoopBackOff", "Error: exit code 1"),
}


class OneNode:
    """What the three have in common. All pods go to one node, `here`."""

    here = None

    async def worker(self, behaviour):
        """A Deployment's pod, once it has been admitted."""
        self.here = self.here or await self.node(memory="1Gi")
        name = f"worker-{secrets.token_hex(2)}"
        [pod] = await self.deployment(1, name, requests=REQUESTS, **self._options(name, behaviour))
        assert await self.admit(pod, self.here) == "done"
        await self._play(pod, behaviour)
        return pod

    async def job(self, behaviour):
        self.here = self.here or await self.node(memory="1Gi")
        await self.template(requests=REQUESTS, **self._options("job", behaviour))
        assert await self.create_job(node=self.here) == "done"
        [pod] = await self.exactly(1, job="job")
        await self._play(pod, behaviour)
        return pod

    async def seen(self, pod, condition):
        """The pod, in the first state in which the condition held."""
        return await self.until(
            lambda: next((each for each in self.history if each.uid == pod.uid and condition(each)), None)
        )

    async def gone(self, pod):
        await self.until(lambda: pod.name not in self.pods)

    async def _play(self, pod, behaviour):
        if behaviour.endswith("sigterm"):
            await self.seen(pod, lambda pod: pod.ready)


class SimulatedKubelet(OneNode, EmbeddedWorld):
    def __init__(self):
        self._skipped_s = 0
        cluster = ExtendedEmbeddedCluster(
            FaultyCluster(pod_start_s=0.001), lambda: time.time() + self._skipped_s
        )
        super().__init__(cluster, NAMESPACE)
        self._behaviours = {}
        self._failures = dict(SIMULATED_FAILURES)

        def behaviour(pod):
            return self._behaviours[pod.deployment or pod.job]

        self._simulated.start_failure = lambda pod: self._failures.get(behaviour(pod))
        self._simulated.becomes_ready = lambda pod: behaviour(pod) != "never ready"
        self._simulated.linger = lambda pod: 0 if behaviour(pod) == "obeys sigterm" else math.inf
        self._is_full = False

    def _options(self, name, behaviour):
        self._behaviours[name] = behaviour
        return {}

    async def _play(self, pod, behaviour):
        key = f"{pod.namespace}/{pod.name}"
        if self._is_full:
            self.reject(pod)
        elif behaviour in SCRIPTS:
            await self.seen(pod, lambda pod: pod.ready)
            with self.cluster.changing() as now:
                if behaviour == "exits 0":
                    self._simulated.end(key, "succeeded", now)
                elif behaviour == "exits 3":
                    self._simulated.crash(key, now, exit_code=3)
                elif behaviour == "outgrows its storage":
                    self._simulated.pass_storage_limit(key, now)
                elif behaviour == "outgrows its memory" and pod.job:
                    self._simulated.end(key, "oom", now)
                elif behaviour == "outgrows its memory":
                    self._simulated.kill_for_memory(key, now)

    def delete(self, pod, grace_s):
        with self.cluster.changing() as now:
            self._simulated.delete(f"{pod.namespace}/{pod.name}", now, grace_s)

    def create_missing_secret(self):
        del self._failures["missing secret"], self._failures["missing secret volume"]
        self._skipped_s += FIRST_BACKOFF_S
        with self.cluster.changing():
            pass

    @contextmanager
    def without_pod_slots(self):
        self._is_full = True
        yield


class ApiKubelet(OneNode, KubernetesWorld):
    """A kubelet behind a real API server, which runs the scripts."""

    def _options(self, name, behaviour):
        if behaviour in SCRIPTS:
            return {"command": ["sh", "-c", SCRIPTS[behaviour]]}
        return {"fault": behaviour, "ignores_sigterm": True}

    async def _play(self, pod, behaviour):
        await super()._play(pod, behaviour)
        if behaviour.endswith("sigterm"):
            self.poll(lambda: "listening" in self._log(pod))

    def delete(self, pod, grace_s):
        self.request("DELETE", self.path_of(pod), {"gracePeriodSeconds": grace_s})

    def create_missing_secret(self):
        self.plane.create(manifests.missing_secret(self.namespace))


class StandInKubelet(ApiKubelet):
    def _log(self, pod):
        return (self.plane.kubeconfig.with_name("pods") / pod.namespace / pod.name / "log").read_text()

    @contextmanager
    def without_pod_slots(self):
        self.plane.hide_pods(self.here, 110)
        yield


class PretendingKubelet(StandInKubelet):
    """The stand-in with pods that it only says that it runs, as most tests and benchmarks have them."""

    def _options(self, name, behaviour):
        return {"ignores_sigterm": behaviour == "ignores sigterm"}

    _play = OneNode._play


class RealKubelet(ApiKubelet):
    def __init__(self, cluster, plane, namespace, real_node):
        super().__init__(cluster, plane, namespace)
        self.here, self.selector = real_node.name, {}
        self.without_pod_slots = real_node.without_pod_slots

    def _add_deployment(self, manifest):
        [container] = manifest.get("spec", manifest)["template"]["spec"]["containers"]
        if container["image"] != manifests.MISSING_IMAGE:
            container["image"] = images.SUBLET
        container["resources"]["limits"]["ephemeral-storage"] = "5Mi"
        container.setdefault("command", ["sh", "-c", SCRIPTS["ignores sigterm"]])
        self.plane.create(manifest)

    _add_template = _add_deployment

    def _log(self, pod):
        return self.plane.kubectl("logs", f"--namespace={pod.namespace}", pod.name)
