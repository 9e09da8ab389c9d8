"""Once a new leader has spoken, the one before it decides nothing more."""

from collections.abc import Iterator

from sublet.api.envelope import Envelope
from sublet.api.events import DeadLetter, TaskEvent
from sublet.history.audit.findings import Charge, Rule


class Epochs:
    def __init__(self, skew_s: float) -> None:
        self._skew_s = skew_s
        self._newest: dict[tuple[str, str], tuple[int, float]] = {}

    def hear(self, envelope: Envelope) -> Iterator[Charge]:
        event, epoch = envelope.event, envelope.epoch
        if epoch is None or isinstance(event, DeadLetter):
            return
        # Each of the ledger's shards counts its own epochs, and a tenant is in one shard.
        writer = envelope.source, event.tenant if isinstance(event, TaskEvent) else ""
        newest, since = self._newest.get(writer, (-1, 0))
        if epoch > newest:
            self._newest[writer] = epoch, envelope.time
        elif epoch < newest and envelope.time > since + self._skew_s:
            yield Charge(Rule.EPOCH, f"{envelope.source} acts in epoch {epoch}, after epoch {newest} began.")
