"""Reads the file of `--cluster`, which describes the node groups of a simulated cluster."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from sublet.adapters.files.errors import BadInputError, Problem, Problems
from sublet.adapters.files.formats.yaml_documents import read_documents
from sublet.api.policy import Amounts
from sublet.api.policy.base import Count, ObjectName, Spec
from sublet.api.units import Duration, Name


class NodeTaint(Spec):
    key: Name
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class NodeGroup(Spec):
    """Identical nodes, of which a node autoscaler runs as many as the pods need."""

    name: ObjectName
    min: Count = 0
    """How many nodes are up from the start."""
    max: Count
    startup: Duration = 0
    """How long a new node takes to become Ready."""
    empty_for: Duration = 60
    """How long an empty node is kept while the group has more than `min`."""
    allocatable: Annotated[Amounts, Field(min_length=1)]
    labels: dict[str, str] = Field(default_factory=dict)
    taints: tuple[NodeTaint, ...] = ()
    values: Annotated[dict[Name, FiniteFloat], Field(max_length=100)] = Field(default_factory=dict)
    """The custom measurements that each node reports in `node-metric`, for a task's `select`."""

    @model_validator(mode="after")
    def _minimum_within_maximum(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self


class ClusterFile(Spec):
    node_groups: Annotated[tuple[NodeGroup, ...], Field(min_length=1)]


def read_cluster(path: Path) -> ClusterFile:
    documents = read_documents(path)
    if not documents:
        raise BadInputError(Problem(path, None, "nodeGroups is missing."))
    if len(documents) > 1:
        raise BadInputError(documents[1].problem((), "A cluster file is one document, and this is a second."))
    cluster = documents[0].read_as(ClusterFile)
    names = [group.name for group in cluster.node_groups]
    with Problems() as problems:
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"nodeGroups[{index}].name: another node group is already named {name}."
                problems.add(*documents[0].problem(("nodeGroups", index, "name"), message))
    return cluster
