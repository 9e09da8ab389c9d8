"""What the poller needs to know about a pool."""

from typing import NamedTuple

from sublet.api.policy.sources import SourceSpec


class PolledPool(NamedTuple):
    tenant: str
    name: str
    namespace: str
    sources: tuple[SourceSpec, ...]
    own_topic: bool = False
    may_use_own_identity: bool = False
    counts_only: bool = False
    """Whether every reading is published, with nothing but its counts, and a failure is only logged."""
