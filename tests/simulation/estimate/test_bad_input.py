"""What cannot be estimated is refused, with its cause."""

import pytest

HEADER = "arrival,duration,cpu,memory\n"
FINE = HEADER + "0,60,1,1Gi\n"
HUB = "[I 2026-03-02 08:00:00.000 JupyterHub base:1] "


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (HEADER, (), "past.csv: There are no arrivals: no row follows the header."),
        (HUB + "Checking routes", (), 'There are no arrivals: no line says "User NAME took N seconds'),
        (HUB + "ann's server failed to start in 300 seconds, giving up", (), "gave up on every start"),
        (FINE + "5,60,3,1Gi", (), "past.csv:3: A pod that requests cpu=3 fits no node: --node has cpu=2."),
        (FINE + "5,60,1,9Gi", (), "requests memory=9Gi fits no node: --node has memory=8Gi."),
        (FINE, ("--pod", "nvidia.com/gpu=1"), "fits no node: --node has no nvidia.com/gpu."),
        (HEADER + "0,60", (), "past.csv:2: This pod has no size. Give one, such as --pod"),
        (HEADER + "0,60,1,4", (), "past.csv:2: memory: 4 means bytes."),
        (HEADER + "0,,1,1Gi", (), "past.csv:2: duration is missing."),
        (HEADER + "0,-5,1,1Gi", (), "past.csv:2: duration: -5 is negative."),
        (FINE + "2026-03-02 08:00,60,1,1Gi", (), "past.csv:3: arrival: seconds and timestamps are mixed."),
        (HEADER + "46095.33,60,1,1Gi\n46096.5,60,1,1Gi", (), "look like a spreadsheet's day numbers"),
        ("arrival,durations\n0,60", (), 'The column duration is missing. Is it "durations"?'),
        (FINE, ("--node", "8"), '"8" is not a resource and an amount.'),
        (FINE, ("--node", "cpus=8"), '"cpus" is not cpu, memory'),
        (FINE, ("--node", "cpu=8,memory=32"), '"32" means bytes.'),
        (FINE, ("--node", "cpu=8,pods=30"), "goes in --max-pods"),
        (FINE, ("--node", "nvidia.com/gpu=1"), "--node needs cpu or memory"),
        (FINE, ("--boot", "soon"), '"soon" is not a duration'),
        (FINE, ("--price", "nan"), "a plain number"),
        (FINE, ("--pod-start", "2m"), "--target is below --pod-start"),
        (FINE, ("--report", "past.csv"), "would be overwritten"),
    ],
)
def test_the_cause_is_named(estimate, text, options, cause):
    result = estimate(text, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_another_programs_log_is_not_taken_for_a_table(estimate):
    result = estimate("GET /index.html 200", name="proxy.log")
    assert result.exit_code == 2
    assert "There are no arrivals: no line is JupyterHub's" in result.stderr
