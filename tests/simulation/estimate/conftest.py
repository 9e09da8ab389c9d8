import pytest
from click.testing import CliRunner

from sublet.cli import main


@pytest.fixture
def estimate(tmp_path, monkeypatch):
    """Runs the command on a file with this text, for nodes of 2 cores that boot in 5 minutes."""
    monkeypatch.chdir(tmp_path)

    def run(text, *options, name="past.csv"):
        (tmp_path / name).write_text(text)
        arguments = ["estimate", name, "--node", "cpu=2,memory=8Gi", "--boot", "5m", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run
