"""A tenant's lag excuses the choice of a worker that only seemed idle, and never the loss of its task."""

from sublet.history.audit import Auditor, Tolerance
from sublet.history.audit.breaches import Rule
from tests.lagging import Lag
from tests.scenario import Scenario, policy, tenant

TENANTS = tenant("a", own_topic=True), tenant("b", reserved=1)


def breach_when_a_lagging_worker_is_claimed(*, after_s, unaware=()):
    grid = Scenario(*TENANTS, capacity=1).submit("a", seconds=10).run(until=30)
    for controller in map(grid.engine.controllers.get, unaware):
        controller.step = lambda inputs, now, step=controller.step: step(inputs, now._replace(lagging={}))
    lag = Lag(grid, "a")
    grid.submit("a", seconds=500).run(until=30 + after_s).submit("b", seconds=10).run(until=400)
    lag.end()
    return Auditor(policy(*TENANTS, capacity=1), Tolerance(lag_s=5)).read(grid.run(until=2000).log)


def test_a_victim_that_lags_far_beyond_the_tolerance_is_no_breach():
    assert breach_when_a_lagging_worker_is_claimed(after_s=1) is None
    assert breach_when_a_lagging_worker_is_claimed(after_s=20) is None


def test_a_lagging_worker_that_is_taken_for_idle_is_a_breach():
    breach = breach_when_a_lagging_worker_is_claimed(after_s=20, unaware=("scaler", "actuator"))
    assert breach.rule == Rule.BUSY
