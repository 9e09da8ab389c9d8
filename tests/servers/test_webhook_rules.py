"""The webhook's gang sizes and warnings, which need no server."""

import pytest

from sublet.adapters.cluster.kubernetes.names import GANG_SIZE, PREEMPTIBLE
from sublet.controllers.framework.cluster.objects import GANG
from sublet.servers.webhook.indexed_jobs import gang_patch
from sublet.servers.webhook.mistakes import mistakes_in


@pytest.mark.parametrize(("stated", "size"), [({}, "4"), ({GANG_SIZE: "3"}, "3")])
def test_a_long_jobs_gang_fits_in_a_label_and_has_its_parallelism_or_the_stated_size(stated, size):
    metadata = {"name": "x" * 63, "uid": "0123456789", "labels": {GANG: "true"}}
    job = {"metadata": metadata, "spec": {"parallelism": 4, "completions": 10}}
    pod = {"labels": {"app": "x"}, "annotations": {"note": "", **stated}}

    name, found = (each["value"] for each in gang_patch({"metadata": pod}, job))

    assert (len(name), found) == (63, size)


@pytest.mark.parametrize(
    ("metadata", "warning"),
    [
        ({"annotations": {"sublet.dev/preemptable": "false"}}, f"Did you mean the annotation {PREEMPTIBLE}?"),
        ({"labels": {PREEMPTIBLE: "false"}}, f"ignores the label {PREEMPTIBLE}"),
        ({"labels": {GANG: "a"}, "annotations": {GANG_SIZE: "four"}}, "must be a number"),
        ({"labels": {GANG: "a"}}, "need both"),
        ({"annotations": {GANG_SIZE: "4"}}, "does nothing without"),
    ],
)
def test_each_mistake_gets_one_warning(metadata, warning):
    [found] = mistakes_in({"metadata": metadata, "spec": {}})
    assert warning in found


def test_what_is_right_gets_no_warning():
    annotations = {GANG_SIZE: "4", PREEMPTIBLE: "true", "sublet.dev/evict": "false"}
    assert mistakes_in({"metadata": {"labels": {GANG: "a"}, "annotations": annotations}, "spec": {}}) == []
