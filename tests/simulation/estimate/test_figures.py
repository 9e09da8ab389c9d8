"""The figures and the advice of `sublet estimate`."""

import json
from pathlib import Path

import pytest

from sublet.simulation.estimate import sweep

THREE = "arrival,duration,cpu\n0,1000,1\n100,1000,1\n400,1000,1\n"
WORKED_EXAMPLE = ("--pod-start", "10s", "--timeout", "4m", "--price", "3.6", "--up-to", "2")


def figures(trial):
    waits = trial["medianWaitS"], trial["p95WaitS"], round(trial["pastTimeout"] * 3)
    return *waits, round(trial["nodeHours"] * 3600), trial["peakNodes"]


def test_it_agrees_with_a_worked_example(estimate):
    """A, B and C come at 0, 100 and 400 and run 1000 s. Two fit on a node. An empty one stays 600 s."""
    found = json.loads(estimate(THREE, *WORKED_EXAMPLE, "--json").stdout)
    none, one, two = found["trials"]

    # A orders node 1, which is up at 300. A and B are ready at 310, after 310 and 210 s, and end at 1310.
    # C orders node 2, waits 310 s, and ends at 1710. The bill ends at 1710 + 600 = 2310.
    assert figures(none) == (310, 310, 2, (1310 + 600) + (2310 - 400), 2)

    # A takes the warm node 1, and the placeholder orders node 2 at 0. B joins A, and ends at 1110.
    # C takes node 2, the placeholder orders node 3 at 400, and C ends at 1410. The bill ends at 2010.
    assert figures(one) == (10, 10, 0, (1110 + 600) + 2010 + (2010 - 400), 3)

    # The same, with one more node throughout.
    assert figures(two) == (10, 10, 0, 5330 + 2010, 4)

    # A and B find node 1. C waits for node 2 as it did with none, and then node 1 is free to go.
    assert figures(found["minimumOfOne"]) == (10, 310, 1, (1110 + 600) + (2310 - 400), 2)

    # At 3.6 an hour, a node-second costs a thousandth.
    assert [trial["cost"] for trial in found["trials"]] == pytest.approx([3.82, 5.33, 7.34], abs=1e-5)
    assert (found["recommended"], found["meetsTarget"], found["minimumDoesAsWell"]) == (1, True, False)


def test_the_table_has_the_figures_and_states_its_rule(estimate):
    words = " ".join(estimate(THREE, *WORKED_EXAMPLE).stdout.split())
    assert "0 310 s 310 s 66.7% 2 1.1 3.82 1 10 s 10 s 0.0% 3 1.5 5.33" in words
    assert "Recommended: 1 spare node, the fewest that keep the p95 wait within 1m" in words
    assert "from 310 s to 10 s, for +0.4 node-hours and +1.51 in cost" in words
    assert "would do as well" not in words


def test_a_minimum_of_one_does_as_well_where_all_fit_on_one_node(estimate):
    result = estimate("arrival,duration\n0,10m\n2h,10m\n4h,10m\n", "--pod", "cpu=1")
    assert "A node pool minimum of 1 would do as well" in result.stdout


def test_no_spare_node_is_recommended_where_the_wait_is_good_enough(estimate):
    found = json.loads(estimate(THREE, "--target", "6m", "--timeout", "6m", "--json").stdout)
    assert (found["recommended"], found["meetsTarget"], found["minimumDoesAsWell"]) == (0, True, False)


@pytest.mark.parametrize(("options", "way_out"), [((), "--up-to"), (("--max-nodes", "2"), "--max-nodes")])
def test_a_rush_that_no_number_serves_is_told_what_to_raise(estimate, options, way_out):
    words = " ".join(estimate("arrival,duration,cpu\n" + "0,1h,2\n" * 10, *options).stdout.split())
    assert "No number up to 4 keeps" in words
    assert f"Try a higher {way_out}." in words


@pytest.mark.parametrize(("max_pods", "nodes"), [("110", 1), ("2", 3)])
def test_a_node_with_no_pod_slot_left_is_full(estimate, max_pods, nodes):
    result = estimate("arrival,duration,cpu\n" + "0,1h,100m\n" * 6, "--max-pods", max_pods, "--json")
    assert json.loads(result.stdout)["trials"][0]["peakNodes"] == nodes


def test_pods_and_nodes_that_take_no_time_still_end(estimate):
    instant = ("--boot", "0", "--pod-start", "0", "--empty-for", "0", "--max-nodes", "1", "--json")
    found = json.loads(estimate("arrival,duration,cpu\n0,0,2\n0,0,2\n9,0,2\n", *instant).stdout)
    assert [trial["p95WaitS"] for trial in found["trials"]] == [0] * 5


def test_processes_give_the_same_figures(estimate, monkeypatch):
    alone = estimate(THREE, *WORKED_EXAMPLE, "--json").stdout
    monkeypatch.setattr(sweep, "_WORTH_PROCESSES_ARRIVALS", 0)
    assert estimate(THREE, *WORKED_EXAMPLE, "--json").stdout == alone


def test_the_report_plots_each_figure_and_needs_nothing_from_outside(estimate):
    estimate(THREE, *WORKED_EXAMPLE, "--report", "page.html", name="a&<b>.csv")
    page = Path("page.html").read_text()
    assert "<h1>Spare nodes for a&amp;&lt;b&gt;.csv</h1>" in page
    assert page.count('<rect class="recommended"') == page.count('<svg class="chart"') == 5
    assert "<title>5.33</title>" in page
    assert "--own:" in page
    assert not any(outside in page for outside in ("<script", "<link", "http"))
