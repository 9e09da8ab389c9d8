import pytest

from tests.runtime.poller.stand_in import Queues


@pytest.fixture
def queues(monkeypatch):
    """Takes the place of every kind of source."""
    queues = Queues()
    for module in ("engine", "limits", "shared"):
        monkeypatch.setattr(f"sublet.runtime.poller.{module}.source_class", queues.source_class)
    return queues
