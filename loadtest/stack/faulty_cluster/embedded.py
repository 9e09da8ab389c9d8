"""The cluster that runs in real time, with the metrics API, service account tokens and Secrets."""

import secrets
import time
from collections.abc import Callable

from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.controllers.framework.cluster import Identity, NotGrantedError, Pod, Usage, UsageSample


class ExtendedEmbeddedCluster(EmbeddedCluster):
    def __init__(self, simulated: SimulatedCluster, clock: Callable[[], float] = time.time) -> None:
        super().__init__(simulated, clock)
        self.meter: Callable[[Pod], dict[str, float]] | None = None
        """Returns a pod's usage in cores and bytes. With `None`, the cluster has no metrics API."""
        self._identities: dict[str, Identity] = {}
        self.ungranted: set[str] = set()
        """The namespaces in which Sublet may not read Secrets."""
        self._secrets: dict[tuple[str, str], dict[str, bytes] | None] = {}

    async def usage(self, *, pods: bool) -> Usage:
        if self.meter is None:
            return await super().usage(pods=pods)
        now = self._clock()
        of_pods = {}
        of_nodes = {name: UsageSample(now, {"cpu": 0, "memory": 0}) for name in self.simulated.nodes}
        for key, pod in self.simulated.pods.items():
            if pod.node in of_nodes and pod.ended is None and pod.placeholder is None:
                of_pods[key] = UsageSample(now, self.meter(pod))
                for name, amount in of_pods[key].used.items():
                    of_nodes[pod.node].used[name] += amount
        return Usage(of_nodes, of_pods if pods else None)

    def issue_token(self, identity: Identity) -> str:
        """As in Kubernetes, a token that is bound to a pod is good for as long as that pod exists."""
        self._identities = {token: known for token, known in self._identities.items() if self._exists(known)}
        token = secrets.token_urlsafe()
        self._identities[token] = identity
        return token

    async def identify(self, token: str) -> Identity | None:
        identity = self._identities.get(token)
        return identity if identity and self._exists(identity) else None

    def put_secret(
        self, namespace: str, name: str, values: dict[str, bytes], *, labelled: bool = True
    ) -> None:
        self._secrets[namespace, name] = values if labelled else None

    async def source_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        if namespace in self.ungranted:
            raise NotGrantedError(f"Sublet may not get the Secret {name}")
        values = self._secrets.get((namespace, name))
        return None if values is None else dict(values)

    def _exists(self, identity: Identity) -> bool:
        if identity.pod is None:
            return True
        pod = self.simulated.pods.get(f"{identity.namespace}/{identity.pod}")
        return pod is not None and identity.pod_uid in (None, pod.uid)
