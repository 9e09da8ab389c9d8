"""Growth stays within the capacity and the limits. What is above them because they fell may stay."""

from collections import Counter
from collections.abc import Callable, Iterator

from sublet.api.events import ReplicaChange
from sublet.history.audit.crews import Crew, Worker
from sublet.history.audit.findings import Charge, Rule
from sublet.history.audit.picture import Measure, Picture, present, replicas, stated_replicas, staying
from sublet.history.audit.terms import Amounts, excess


def on_growth(picture: Picture, crew: Crew, event: ReplicaChange) -> Iterator[Charge]:
    """The picture has the change already."""
    # A worker that is kept has held its room all along.
    if event.replicas <= event.previous or event.reason == "Kept" or picture.in_flux:
        return
    # Where clocks differ, a pod may seem to be older than a decision that did not yet know its size.
    measure = stated_replicas if picture.leeway.skew_s else replicas
    growth, most = f"Pool {event.pool} grows to {event.replicas}", crew.pool.spec.max_replicas
    if most is not None and event.replicas > most:
        yield Charge(Rule.LIMIT, f"{growth}, above its maxReplicas of {most}.")
    if over := _over_capacity(picture, crew, measure):
        time = picture.time

        def room_was_made() -> bool:
            """Kafka keeps no order between the changes of one instant to different tenants."""
            return picture.time == time and not _over_capacity(picture, crew, measure)

        yield Charge(Rule.CAPACITY, f"{growth}, which brings the grid to {over}.", room_was_made)
    if over := _over_borrow_limit(picture, crew, measure):
        yield Charge(Rule.LIMIT, f"{growth}, which brings its tenant to {over} that its borrowLimit allows.")
    if over := _over_lend_limits(picture, crew, measure):
        yield Charge(Rule.LIMIT, f"{growth}, which with the room that a lendLimit keeps makes {over}.")


def on_admission(picture: Picture, worker: Worker) -> Iterator[Charge]:
    if worker.elder or picture.in_flux:
        return
    crew = worker.crew
    if over := _over_capacity(picture, crew, present):
        message = f"Worker {worker.name} brings the grid to {over}."
        yield Charge(Rule.CAPACITY, message, lambda: not _over_capacity(picture, crew, present))
    if over := _over_borrow_limit(picture, crew, staying):
        message = f"Worker {worker.name} brings its tenant to {over} that its borrowLimit allows."
        yield Charge(Rule.LIMIT, message, lambda: not _over_borrow_limit(picture, crew, staying))


def with_unlent(
    picture: Picture, tenant: str, measure: Measure, reserved_of: Callable[[str], Amounts]
) -> Counter[str]:
    """All of its grid's room that this tenant cannot add to what it has."""
    taken = picture.used([tenant], measure)
    for other in picture.terms.neighbours[tenant]:
        if other != tenant:
            taken += picture.used([other], measure) | picture.terms.unlent(other, reserved_of(other))
    return taken


def _over_capacity(picture: Picture, crew: Crew, measure: Measure) -> str | None:
    tenant = crew.pool.spec.tenant
    used = picture.used(picture.terms.neighbours[tenant], measure)
    return excess(_taken_by(picture, crew, used), picture.terms.capacity[tenant])


def _over_borrow_limit(picture: Picture, crew: Crew, measure: Measure) -> str | None:
    tenant = crew.pool.spec.tenant
    ceiling = picture.terms.ceiling(tenant, picture.terms.reserved[tenant])
    return excess(_taken_by(picture, crew, picture.used([tenant], measure)), ceiling) if ceiling else None


def _over_lend_limits(picture: Picture, crew: Crew, measure: Measure) -> str | None:
    tenant, terms = crew.pool.spec.tenant, picture.terms
    if not any(terms.policy.tenant_named[each].spec.lend_limit for each in terms.neighbours[tenant]):
        return None
    own = _taken_by(picture, crew, picture.used([tenant], measure))
    borrowed = {
        r: most for r, most in terms.capacity[tenant].items() if own[r] > terms.reserved[tenant].get(r, 0)
    }
    return excess(with_unlent(picture, tenant, measure, picture.reservations.in_force), borrowed)


def _taken_by(picture: Picture, crew: Crew, used: Counter[str]) -> Counter[str]:
    """A pool is not to blame for a resource of which it takes none."""
    return Counter({name: used[name] for name, need in picture.size(crew).items() if need})
