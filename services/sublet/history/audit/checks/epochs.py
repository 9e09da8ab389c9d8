"""Checks fencing: once a new leader has published an event, the old leader publishes no more."""

from collections.abc import Iterator

from sublet.api.envelope import Envelope
from sublet.api.events import DeadLetter, TaskEvent
from sublet.history.audit.breaches import Rule, Suspicion


class EpochCheck:
    def __init__(self, skew_s: float) -> None:
        self._skew_s = skew_s
        self._newest: dict[tuple[str, str], tuple[int, float]] = {}

    def observe(self, envelope: Envelope) -> Iterator[Suspicion]:
        event = envelope.event
        epoch = envelope.epoch
        if epoch is None or isinstance(event, DeadLetter):
            return
        # Each of the ledger's shards counts its own epochs, and a tenant is in one shard.
        writer = envelope.source, event.tenant if isinstance(event, TaskEvent) else ""
        newest, since = self._newest.get(writer, (-1, 0))
        if epoch > newest:
            self._newest[writer] = epoch, envelope.time
        elif epoch < newest and envelope.time > since + self._skew_s:
            message = f"{envelope.source} acts in epoch {epoch}, after epoch {newest} began."
            yield Suspicion(Rule.EPOCH, message)
