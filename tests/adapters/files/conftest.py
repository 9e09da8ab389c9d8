import textwrap
from pathlib import Path

import pytest

from sublet.adapters.files.errors import BadInputError


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file where its bare name reaches it, so that messages can be compared whole."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        Path(name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return Path(name)

    return write


@pytest.fixture
def refusal():
    """The lines with which a reader refuses its arguments."""

    def refusal(read, *arguments, **options):
        with pytest.raises(BadInputError) as caught:
            read(*arguments, **options)
        return str(caught.value).splitlines()

    return refusal
