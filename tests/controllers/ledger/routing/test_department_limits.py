from dataclasses import replace

import pytest

from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.messages.requests import PublishEvent
from sublet.controllers.framework.resources import thousandths
from tests.controllers.ledger.gangs.harness import NODES, GangHarness
from tests.controllers.ledger.harness import submitted
from tests.scenario import department, flavors, gpus, node, policy, pool, tenant

GPU_NODES = [node("big", gpus(4), flavor="a100"), node("small", gpus(3), flavor="t4")]


def ledger_in(above, *pools, nodes=NODES, peaks=None, **spec):
    ledger = GangHarness(*pools, nodes=nodes)
    team = tenant("a", *pools, parent="d", queue="sublet", **spec)
    ledger._policy = policy(department("d", **above), team, flavors=flavors("a100", "t4"))
    return ledger.step(replace(ledger.cluster(), peaks=peaks or {}))


@pytest.mark.parametrize(
    ("above", "given", "most"),
    [
        ({"reserved": 4, "borrow_limit": 1}, {"reserved": 2}, 5),
        ({"borrow_limit": 1}, {"reserved": 2}, 3),
        ({"borrow_limit": 1}, {"reserved": 2, "peaks": {"a": thousandths({"cpu": 7})}}, 8),
    ],
)
def test_a_gang_beyond_its_departments_limit_is_refused(above, given, most):
    ledger = ledger_in(above, **given)
    assert ledger.place("fits", count=most).state == "waiting"
    assert ledger.place(count=most + 1).reason == "AboveBorrowLimit"


@pytest.mark.parametrize(("listed", "a100s", "most"), [([], 9, 4), ([], 1, 3), (["a100"], 2, 2)])
def test_a_gang_must_fit_in_one_flavor(listed, a100s, most):
    ledger = ledger_in(
        {"borrow_limit": gpus(a100=a100s)}, pool(size=gpus(1), flavors=listed), nodes=GPU_NODES
    )
    assert ledger.place("fits", count=most).state == "waiting"
    assert ledger.place(count=most + 1).outcome == "refused"


def test_a_request_or_an_event_that_names_a_department_is_told_to_name_a_team():
    ledger = ledger_in({})
    refusal = ledger.request(PublishEvent(TaskSubmitted(task="t", tenant="d")), tenant="d")
    ledger.send(submitted(tenant="d")).wait(until=100)
    expected = "Tenant d is a department, and has no pools. Name a team, such as a."
    assert [refusal.message, ledger.emitted[-1].message] == [expected, expected]
