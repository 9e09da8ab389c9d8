"""Growth stays within the capacity and the limits. What is above them because they fell may stay."""

from collections import Counter
from collections.abc import Iterator

from sublet.audit.crews import Crew, Worker
from sublet.audit.findings import Charge, Rule
from sublet.audit.picture import Measure, Picture, present, replicas, staying
from sublet.audit.terms import excess
from sublet.contract.events import ReplicaChange


def on_growth(picture: Picture, crew: Crew, event: ReplicaChange) -> Iterator[Charge]:
    """The picture has the change already."""
    # A worker that is kept has held its room all along.
    if event.replicas <= event.previous or event.reason == "Kept" or picture.in_flux:
        return
    growth, most = f"Pool {event.pool} grows to {event.replicas}", crew.pool.spec.max_replicas
    if most is not None and event.replicas > most:
        yield Charge(Rule.LIMIT, f"{growth}, above its maxReplicas of {most}.")
    if over := _over_capacity(picture, crew, replicas):
        time = picture.time

        def room_was_made() -> bool:
            """Kafka keeps no order between the changes of one instant to different tenants."""
            return picture.time == time and not _over_capacity(picture, crew, replicas)

        yield Charge(Rule.CAPACITY, f"{growth}, which brings the grid to {over}.", room_was_made)
    if over := _over_borrow_limit(picture, crew, replicas):
        yield Charge(Rule.LIMIT, f"{growth}, which brings its tenant to {over} that its borrowLimit allows.")
    if over := _over_lend_limits(picture, crew):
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


def with_unlent(picture: Picture, tenant: str, measure: Measure) -> Counter[str]:
    """All of its grid's room that this tenant cannot add to what it has."""
    taken = picture.used([tenant], measure)
    for other in picture.terms.neighbours[tenant]:
        if other != tenant:
            taken += picture.used([other], measure) | picture.terms.unlent(other)
    return taken


def _over_capacity(picture: Picture, crew: Crew, measure: Measure) -> str | None:
    tenant = crew.pool.spec.tenant
    used = picture.used(picture.terms.neighbours[tenant], measure)
    return excess(_taken_by(picture, crew, used), picture.terms.capacity[tenant])


def _over_borrow_limit(picture: Picture, crew: Crew, measure: Measure) -> str | None:
    tenant = crew.pool.spec.tenant
    ceiling = picture.terms.ceiling(tenant)
    return excess(_taken_by(picture, crew, picture.used([tenant], measure)), ceiling) if ceiling else None


def _over_lend_limits(picture: Picture, crew: Crew) -> str | None:
    tenant, terms = crew.pool.spec.tenant, picture.terms
    if not any(terms.policy.tenant_named[each].spec.lend_limit for each in terms.neighbours[tenant]):
        return None
    own = _taken_by(picture, crew, picture.used([tenant], replicas))
    borrowed = {
        r: most for r, most in terms.capacity[tenant].items() if own[r] > terms.reserved[tenant].get(r, 0)
    }
    return excess(with_unlent(picture, tenant, replicas), borrowed)


def _taken_by(picture: Picture, crew: Crew, used: Counter[str]) -> Counter[str]:
    """A pool is not to blame for a resource of which it takes none."""
    return Counter({name: used[name] for name, need in picture.terms.size[crew.pool.key].items() if need})
