from pathlib import Path

import pytest

from sublet.api.envelope import encode
from tests.history.events import POLICY


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes events and a policy, and returns the flags that name them."""
    monkeypatch.chdir(tmp_path)

    def write(envelopes, policy=POLICY):
        Path("events.jsonl").write_bytes(b"".join(encode(each) + b"\n" for each in envelopes))
        Path("policy.yaml").write_text(policy)
        return "--events=events.jsonl", "--policy=policy.yaml"

    return write
