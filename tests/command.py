"""The `sublet` command, in the test's own process."""

from click.testing import CliRunner

from sublet.cli import main


def sublet(*arguments, status=0):
    """Any traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
