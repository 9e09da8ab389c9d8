"""The Headroom resource, which keeps spare nodes running so that new pods need not wait for a boot."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sublet.api.policy.base import Amounts, Count, Object, ObjectName, Spec
from sublet.api.policy.windows import TimeWindow

SpareNodes = Annotated[Count, Field(le=5000)]


class TolerationSpec(Spec):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    @model_validator(mode="after")
    def _valid_in_kubernetes(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("the operator Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("needs a key, or the operator Exists")
        return self


class HeadroomWindow(TimeWindow):
    nodes: SpareNodes
    """How many spare nodes are kept while the window is open."""


class HeadroomSpec(Spec):
    node_selector: dict[str, str] = {}
    """The labels that the spare nodes must have."""
    nodes: SpareNodes = 1
    """How many spare nodes are kept while no window of `schedule` is open. Each runs one placeholder pod."""
    requests: Amounts = {}
    """The requests of one placeholder. The default is the whole of the smallest node that is selected."""
    tolerations: Annotated[tuple[TolerationSpec, ...], Field(max_length=50)] = ()
    """The placeholders' tolerations, written as in a pod."""
    scheduler_name: ObjectName | None = None
    """The scheduler of the pods that should preempt the placeholders, if it is not the default one."""
    schedule: Annotated[tuple[HeadroomWindow, ...], Field(max_length=50)] = ()
    """Windows with another number of nodes. If several are open, the first in the list applies."""

    @model_validator(mode="after")
    def _requests_reserve_something(self) -> Self:
        if "pods" in self.requests:
            raise ValueError("requests cannot name pods: a placeholder is one pod")
        if self.requests and not any(self.requests.values()):
            raise ValueError("requests are all zero, so a placeholder would reserve nothing")
        return self


class Headroom(Object):
    """Spare nodes that are kept running by placeholder pods, which any other pod can preempt."""

    kind: Literal["Headroom"]
    spec: HeadroomSpec = HeadroomSpec()
