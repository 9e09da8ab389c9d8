"""What Sublet writes on Kubernetes objects. Workers and operators read these, so they never change."""

GATE = "sublet.dev/admission"
"""The scheduling gate on a pool's new pods. The webhook adds it, or else their template has it."""
GATED_BY = "sublet.dev/gate"
"""A label on a Deployment. It is `webhook` while the webhook gates its pods."""

SEAT = "sublet.dev/seat"
TRACEPARENT = "sublet.dev/traceparent"
LEAVING = "sublet.dev/leaving"
ANCHORED = "sublet.dev/anchored"
"""Annotations on a worker. The last is on a locked node too."""

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
"""Kubernetes' own annotation, which a worker gets with its seat."""
RESIDENT = "sublet.dev/resident"
"""An annotation by which any pod says, with `true`, that no hold need wait for it."""

EVICT = "sublet.dev/evict"
"""An annotation by which any pod says, with `false`, that it is never moved off a hot node."""

TEMPLATE = "sublet.dev/template"
"""On Sublet's Jobs and their pods: the name of the PodTemplate."""

REVISION = "sublet.dev/revision"
"""Beside it, a digest of that PodTemplate as it was when the Job was created."""
RETRIED_AT = "sublet.dev/retried-at"
"""An annotation on a ReplicaSet, whose change makes its controller try again at once to create pods."""

PLACEHOLDER = "sublet.dev/placeholder"
"""On placeholders and their Deployment: as an annotation their name, and as a label the Deployment's."""
PLACEHOLDER_CLASS = "sublet-placeholder"
"""Their PriorityClass."""

PAUSED_FOR_GATE = "sublet.dev/paused-for-gate"
"""On a Deployment, while the pause is Sublet's. A label, since annotations are copied to its ReplicaSets."""

RELEASED = "sublet.dev/released"
"""A label on a Deployment that has been handed back. Removing it hands the Deployment over again."""

SUPERSEDED = "sublet.dev/superseded"
"""An annotation in the template of an empty ReplicaSet that must not be taken for the current one."""

ORIGINAL_STRATEGY = "sublet.dev/original-strategy"
"""An annotation on a Deployment: as JSON, the strategy that it gets back when Sublet lets go of it."""

WORKERS = "sublet.dev/workers"
INSTALLATION = "sublet.dev/installation"
"""Labels on a Deployment: how many workers to keep running in an outage, and whose failsafe does so."""
OWNERS_LABELS = (GATED_BY, WORKERS, INSTALLATION)

HEARTBEAT = "sublet.dev/heartbeat"
"""A label on the Lease of each running failsafe. Its value is the same as that of `INSTALLATION`."""
DECIDED_AT = "sublet.dev/decided-at"
"""An annotation on that Lease: the watermark of the actuator in the same process."""
SEEN_BY_WEBHOOK = "sublet.dev/seen-by-webhook"
"""Another, in which the webhook repeats the Lease's `renewTime`."""

FIELD_MANAGER = "sublet"
"""By this the webhook tells Sublet's own changes of `replicas` from those of others."""


SYSTEM_NAMESPACES = frozenset({"kube-system", "kube-public", "kube-node-lease"})
