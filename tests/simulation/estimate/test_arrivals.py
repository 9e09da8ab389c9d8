"""Arrivals from CSV and from JupyterHub's log."""

import json

import pytest

from sublet.adapters.files.arrivals import read_arrivals


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (path := tmp_path / "past").write_text("\n".join(lines))
        return read_arrivals(path, {"cpu": 1})

    return read


def spans(history):
    return [(arrival.time, arrival.duration) for arrival in history.arrivals]


def hub(clock, message, level="I"):
    return f"[{level} 2026-03-02 {clock}.000 JupyterHub base:963] {message}"


@pytest.mark.parametrize(
    "text",
    [
        "arrival,duration\n0,90.5\n60,3600",
        "duration,user,Start_Time\n1h,bo,2026-03-02T09:01:00+01:00\n90.5s,ann,2026-03-02 08:00",
        "\ufeffMarch;\r\n\r\nArrival;Duration\r\n02.03.2026 08:00;90,5\r\n;\r\n02.03.2026 08:01;1:00:00\r\n",
        "submit\tstart\tduration\n1772438400\t5\t90.5\nsubmit\tstart\tduration\n1772438460\t9\t3600",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert spans(read(text)) == [(0, 90.5), (60, 3600)]


def test_a_cell_overrides_the_pod_size(read):
    arrivals = read("arrival,duration,cpu,memory", "0,1,500m,", "1,1,,2Gi").arrivals
    assert [each.requests for each in arrivals] == [{"cpu": 0.5}, {"cpu": 1, "memory": 2**31}]


DAY = [
    hub("08:00:40", "User ann@uni.edu took 40.000 seconds to start"),
    hub("08:01:05", "User bo took 5.000 seconds to start"),
    hub("08:02:05", "User bo:big gpu took 5.000 seconds to start"),
    hub("08:10:00", "200 GET /hub/User x took 1.0 seconds to start (@10.0.0.1) 2.00ms"),
    hub("08:12:05", "Removing user bo from proxy (/hub1/user/bo/big%20gpu/)"),
    hub("08:12:07", "User bo server took 2.000 seconds to stop"),
    hub("08:31:05", "User bo server stopped, with exit code: 137", "W"),
    hub("08:31:05", "Removing user bo from proxy (/hub1/user/bo/)"),
    "[I 260302 09:00:40 __init__:191] Culling server ann@uni.edu (inactive for 00:40:00)",
    hub("09:00:40", "Removing user ann@uni.edu from proxy (/hub1/user/ann@uni.edu/)"),
    hub("09:00:43", "User ann@uni.edu server took 3.000 seconds to stop"),
]


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        lambda line: f"[pod/hub-6d9/hub] 2026-03-02T07:00:00.123456789Z {line}",
        lambda line: f"jupyterhub-1  | {line}",
        lambda line: f"Mar 02 08:00:00 host python3[259]: {line}",
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
        lambda line: "\x1b[32m" + line.replace("] ", "]\x1b(B\x1b[m ", 1),
    ],
)
def test_a_server_arrives_when_it_is_asked_for_and_runs_from_ready_to_its_stop(read, wrap):
    history = read(*map(wrap, DAY))
    assert (spans(history), history.caveats) == ([(0, 3600), (60, 1800), (120, 600)], [])


def test_logs_may_overlap_and_come_newest_first(read):
    assert spans(read(*reversed(DAY), *DAY[:5])) == spans(read(*DAY))


def test_a_log_without_the_proxys_lines_stops_the_default_server_first(read):
    history = read(*(line for line in DAY if "proxy" not in line))
    assert spans(history) == [(0, 3603), (60, 662), (120, 1740)]


def test_what_the_log_leaves_open_is_counted(read):
    history = read(
        hub("08:00:00", "Removing user early from proxy (/user/early/)"),
        hub("08:00:10", "User ann server took 10.000 seconds to start"),
        hub("08:00:20", "User bo took 10.000 seconds to start"),
        hub("08:05:00", "cy's server failed to start in 300 seconds, giving up", "W"),
        hub("08:10:20", "bo appears to have stopped while the Hub was down", "W"),
        hub("08:20:20", "User ann took 10.000 seconds to start"),
        hub("08:30:20", "Checking routes"),
    )
    assert spans(history) == [(0, 1200), (10, 600), (1210, 600)]
    assert [(" ".join(each.split()[:4]), each[-2]) for each in history.caveats] == [
        ("Servers that still run", "1"),
        ("Servers that start again", "1"),
        ("Stops with no start", "1"),
        ("Starts that the hub", "1"),
    ]
