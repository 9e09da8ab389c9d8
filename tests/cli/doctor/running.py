"""Runs `sublet doctor` in the test's process."""

import json

from click.testing import CliRunner

from sublet.cli import main
from sublet.cli.doctor.findings import Finding


def doctor(*flags):
    """Returns the findings, after checking that the exit status agrees with them."""
    result = CliRunner().invoke(main, ["doctor", "--json", *map(str, flags)], catch_exceptions=False)
    findings = [Finding(**each) for each in json.loads(result.stdout)["findings"]]
    assert result.exit_code == any(each.severity == "error" for each in findings), result.output
    assert all(each.fix for each in findings)
    return findings


def kinds_of(findings):
    return sorted(f"{each.severity} {each.reason}" for each in findings)


def text_of(findings):
    return "\n".join(f"{each.subject}: {each.message} {each.fix}" for each in findings)
