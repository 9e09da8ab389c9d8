"""Bounds the work of one step. What is left over goes to the next, which a controller asks for `AT_ONCE`."""


class WorkBudget:
    """Lasts for one step, and shares its units so that no tenant waits for another's large job.

    Once the units are used up, each of the n tenants that have had any may still have an nth of them. So
    every tenant gets on in every step, and the total grows slowly with their number.
    """

    def __init__(self, units: float) -> None:
        self._units = units
        self._total = 0
        self._spent: dict[str, int] = {}
        self.deferred: set[str] = set()
        """The tenants that may have work left."""

    def allows(self, tenant: str) -> bool:
        if self._total < self._units or self._spent.get(tenant, 0) * len(self._spent) < self._units:
            return True
        self.deferred.add(tenant)
        return False

    def spend(self, tenant: str, units: int = 1) -> None:
        """Count only work that the next step will not repeat, or the steps would never end."""
        self._total += units
        self._spent[tenant] = self._spent.get(tenant, 0) + units
