import pytest

from sublet.adapters.files.cluster import NodeTaint, read_cluster

CLUSTER = """\
nodeGroups:
  - {name: small, min: 2, max: 2, allocatable: {cpu: 4}}
  - {name: big, max: 4, startup: 4m, allocatable: {cpu: 16, memory: 64Gi},
     labels: {pool: big}, taints: [{key: big-only, effect: NoSchedule}]}
"""


def test_node_groups_are_read_with_their_units(write):
    small, big = read_cluster(write("c.yaml", CLUSTER)).node_groups
    assert (small.min, small.startup, big.min, big.max, big.startup) == (2, 0, 0, 4, 240)
    assert big.allocatable == {"cpu": 16, "memory": 64 * 2**30}
    assert (big.labels, big.taints) == ({"pool": "big"}, (NodeTaint(key="big-only"),))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("effect", "efect", '4: nodeGroups[1].taints[0].efect is not a field. Did you mean "effect"?'),
        ("min: 2", "min: 3", "2: nodeGroups[0]: min (3) is above max (2)."),
        ("name: big", "name: small", "3: nodeGroups[1].name: another node group is already named small."),
        ("{cpu: 4}", "{}", "2: nodeGroups[0].allocatable is empty."),
        (
            "min: 2",
            "values: {ping: .nan}",
            "2: nodeGroups[0].values.ping should be a finite number, not NaN.",
        ),
        (CLUSTER, "nodeGroups: []", "1: nodeGroups is empty."),
        (CLUSTER, "- name: big", "1: The document should be a mapping, not a list."),
        (CLUSTER, "# nothing", " nodeGroups is missing."),
        (CLUSTER, f"{CLUSTER}---\n{CLUSTER}", "6: A cluster file is one document, and this is a second."),
    ],
)
def test_a_mistake_is_named_with_its_line(write, refusal, right, wrong, message):
    assert refusal(read_cluster, write("c.yaml", CLUSTER.replace(right, wrong))) == [f"c.yaml:{message}"]
