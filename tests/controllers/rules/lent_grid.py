"""A grid that is wholly lent, for the tests of what a claimant may cost its neighbour."""

from dataclasses import replace

from sublet.controllers.framework.constraints import HOSTNAME, ZONE
from tests.scenario import GRACE, node, tenant
from tests.status_scenario import StoredPolicyScenario

CLAIMED_AT = 100
DEADLINE = CLAIMED_AT + GRACE
HOUR = 3600


def zoned(number, *, size):
    """Each node is a zone of its own."""
    return [node(f"n{n}", size, labels={HOSTNAME: f"n{n}", ZONE: f"z{n}"}) for n in range(1, number + 1)]


def all_lent(*claimants_pools, reserved=6):
    """Tenant A borrows all of three 4-core nodes, and has more tasks. Tenant B wants nothing yet."""
    grid = StoredPolicyScenario(
        tenant("a"), tenant("b", *claimants_pools, reserved=reserved), nodes=zoned(3, size=4)
    )
    return grid.submit("a", 100).run(until=CLAIMED_AT)


def only_for(deployment, effect):
    """For the knobs of the simulated cluster."""
    return lambda pod: effect if pod.deployment == deployment else None


def with_requests(deployment, millicores):
    """An admission webhook."""

    def admit(pod):
        return (
            replace(pod, requests=pod.requests | {"cpu": millicores}) if pod.deployment == deployment else pod
        )

    return admit
