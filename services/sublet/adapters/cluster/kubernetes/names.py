"""The labels, annotations and other names that Sublet uses on Kubernetes objects.

Workers and operators read these names, so they never change.
"""

GATE = "sublet.dev/admission"
"""The scheduling gate on a pool's new pods. The webhook adds it, or else their template has it."""
GATED_BY = "sublet.dev/gate"
"""A label on a Deployment or a Namespace. It is `webhook` while the webhook gates its pods."""
SELECTION = "sublet.dev/selection"
"""An annotation on a Namespace, with the selectors of its Pools as JSON."""

SEAT = "sublet.dev/seat"
TRACEPARENT = "sublet.dev/traceparent"
LEAVING = "sublet.dev/leaving"
ANCHORED = "sublet.dev/anchored"
"""Annotations on a worker. `ANCHORED` lists the autoscaler annotations that Sublet added to a pod or node."""

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
"""Kubernetes' own annotation. Sublet sets it on a pod when it lifts the pod's gate."""
RESIDENT = "sublet.dev/resident"
"""Any pod can set this annotation to `true`, so that a hold on its node does not wait for it to leave."""

EVICT = "sublet.dev/evict"
"""Any pod can set this annotation to `false`, so that it is never moved off a hot node."""

PREEMPTIBLE = "sublet.dev/preemptible"
GANG_SIZE = "sublet.dev/gang-size"
"""Annotations that a tenant can give its own pods."""
DEADLINE = "sublet.dev/deadline"
"""An annotation on a tenant's own pod that has a notice: the time of its eviction, in RFC 3339."""
UNTRACKED = "sublet.dev/untracked"
"""On a Job's pod that is being evicted without the Job's finalizer: the labels that it has lost, as JSON."""

TEMPLATE = "sublet.dev/template"
"""On Sublet's Jobs and their pods: the name of the PodTemplate."""

REVISION = "sublet.dev/revision"
"""On the same objects: a digest of the PodTemplate as it was when the Job was created."""
RETRIED_AT = "sublet.dev/retried-at"
"""An annotation on a ReplicaSet, whose change makes its controller try again at once to create pods."""

PLACEHOLDER = "sublet.dev/placeholder"
"""On placeholder pods and their Deployment. The annotation names the set, and the label the Deployment."""
PLACEHOLDER_CLASS = "sublet-placeholder"
"""The PriorityClass of placeholder pods."""

PAUSED_FOR_GATE = "sublet.dev/paused-for-gate"
"""Marks a Deployment that Sublet has paused. It is a label, since annotations are copied to ReplicaSets."""

RELEASED = "sublet.dev/released"
"""A label on a Deployment or a Namespace that has been handed back. Removing it hands that over again."""

SUPERSEDED = "sublet.dev/superseded"
"""An annotation in the template of an empty ReplicaSet that must not be taken for the current one."""

ORIGINAL_STRATEGY = "sublet.dev/original-strategy"
"""An annotation with a Deployment's own strategy as JSON, which is restored when Sublet hands it back."""

WORKERS = "sublet.dev/workers"
INSTALLATION = "sublet.dev/installation"
"""Labels on a Deployment: how many workers to keep running in an outage, and whose failsafe does so."""
OWNERS_LABELS = (GATED_BY, WORKERS, INSTALLATION)

HEARTBEAT = "sublet.dev/heartbeat"
"""A label on the Lease of each running failsafe. Its value is the same as that of `INSTALLATION`."""
DECIDED_AT = "sublet.dev/decided-at"
"""An annotation on that Lease: the watermark of the actuator in the same process."""
SEEN_BY_WEBHOOK = "sublet.dev/seen-by-webhook"
"""An annotation into which the webhook copies the Lease's `renewTime`, to show that it is reachable."""

FIELD_MANAGER = "sublet"
"""The webhook uses the field manager to tell Sublet's changes of `replicas` from other clients'."""


SYSTEM_NAMESPACES = frozenset({"kube-system", "kube-public", "kube-node-lease"})
