import pytest

from sublet.controllers.framework.constraints import NODE_NAME, Constraints, Requirement, Taint, Toleration

LABELS = {"pool": "big", "cores": "16"}


@pytest.mark.parametrize(
    ("key", "operator", "values", "allowed"),
    [
        ("pool", "In", ("small", "big"), True),
        ("zone", "In", ("a",), False),
        ("pool", "NotIn", ("big",), False),
        ("zone", "NotIn", ("a",), True),
        ("pool", "Exists", (), True),
        ("pool", "DoesNotExist", (), False),
        ("zone", "DoesNotExist", (), True),
        ("cores", "Gt", ("8",), True),
        ("cores", "Gt", ("16",), False),
        ("cores", "Lt", ("100",), True),
        ("pool", "Gt", ("8",), False),
        ("zone", "Lt", ("8",), False),
        (NODE_NAME, "In", ("node-1",), True),
        (NODE_NAME, "NotIn", ("node-1",), False),
    ],
)
def test_a_requirement_follows_its_operator(key, operator, values, allowed):
    assert (
        Constraints(affinity=((Requirement(key, operator, values),),)).allow("node-1", LABELS, ()) == allowed
    )


def test_one_whole_term_must_hold_and_an_empty_one_never_does():
    yes, no = Requirement("pool", "Exists"), Requirement("zone", "Exists")
    assert Constraints(affinity=((no,), (yes, yes))).allow("node-1", LABELS, ())
    assert not Constraints(affinity=((yes, no), ())).allow("node-1", LABELS, ())


def test_a_selector_needs_every_label_whatever_the_affinity():
    affinity = ((Requirement("pool", "Exists"),),)
    assert Constraints({"pool": "big"}, affinity).allow("node-1", LABELS, ())
    assert not Constraints({"pool": "big", "zone": "a"}, affinity).allow("node-1", LABELS, ())


@pytest.mark.parametrize(
    ("toleration", "allowed"),
    [
        (Toleration(), True),
        (Toleration("gpu"), True),
        (Toleration("gpu", "big", "NoSchedule"), True),
        (Toleration("gpu", ""), False),
        (Toleration("gpu", effect="NoExecute"), False),
        (Toleration("spot"), False),
    ],
)
def test_a_toleration_matches_on_what_it_names(toleration, allowed):
    assert Constraints(tolerations=(toleration,)).allow("node-1", {}, [Taint("gpu", "big")]) == allowed


def test_every_taint_must_be_tolerated():
    assert not Constraints(tolerations=(Toleration("gpu"),)).allow(
        "node-1", {}, [Taint("gpu"), Taint("spot")]
    )
