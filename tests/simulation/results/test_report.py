import re
from statistics import fmean
from xml.etree import ElementTree

import pytest

from sublet.adapters.display.charts import bands_of
from sublet.simulation.results.report import as_html
from tests.simulation.results.samples import comparison, random_walk, story, tenant


def charts(page):
    return [
        ElementTree.fromstring(svg)
        for svg in re.findall(r'(<svg class="chart".*?)</figure>', page, re.DOTALL)
    ]


def tips(chart):
    return [title.text for title in chart.iter("title")]


def test_each_tenant_has_a_chart_with_its_notices_and_evictions():
    assert [tips(chart) for chart in charts(as_html(story(), "Story"))] == [
        ["75 notices at 10m", "60 evictions at 13m"],
        [],
        ["75 notices at 10m", "55 evictions at 13m"],
    ]


def test_the_figures_stand_beside_those_with_lending_off():
    page = as_html(comparison(tenant("a"), outcomes={"oom": 2}), "Run")
    assert "<td>on</td><td>8,956 s</td>" in page
    assert "<td>off</td><td>15,759 s</td>" in page
    assert "2 tasks ended oom" in page


def test_the_page_loads_nothing():
    assert re.findall(r'<script|<link|src=|url\(|@import|href="[^#]', as_html(story(), "Story")) == []


def test_the_text_of_users_is_escaped():
    text = '"><blink>$title'
    page = as_html(comparison(tenant(text, unfinished=1), unfinished=1, outcomes={text: 1}), text)
    assert "<blink>" not in page
    assert "<h1>&#34;&gt;&lt;blink&gt;$title</h1>" in page


def test_areas_are_true_to_the_core_time_when_the_reservation_changes():
    history = tenant("a", reserved=[(0, 10), (50, 4)], cores=[(10, 99), (10, 16), (30, 6), (70.01, 0)])
    bands = bands_of(history, 100)
    assert fmean(bands.reserved) * 100 == pytest.approx(10 * 50 + 4 * 50)
    assert fmean(bands.own) * 100 == pytest.approx(10 * 20 + 6 * 20 + 4 * 20.01)
    assert fmean(bands.borrowed) * 100 == pytest.approx(6 * 20 + 2 * 20.01)


def test_a_long_series_stays_small_and_its_marks_still_add_up():
    history = random_walk("big", steps=100_000)
    page = as_html(comparison(history, duration_s=86400), "A day")
    counts = [int(tip.split()[0].replace(",", "")) for tip in tips(charts(page)[0]) if "notice" in tip]
    assert len(page) < 40_000
    assert sum(counts) == sum(count for _, count in history.notices) > 0


def test_thirty_tenants_stay_small():
    page = as_html(comparison(*(random_walk(f"t{n}", 2000) for n in range(30)), duration_s=86400), "A day")
    assert len(charts(page)) == 30
    assert len(page) < 500_000


@pytest.mark.parametrize("duration_s", [0, 0.2, 59, 3.5 * 86400, 10 * 365 * 86400])
def test_an_idle_tenant_has_a_legible_time_axis_for_any_duration(duration_s):
    [chart] = charts(as_html(comparison(tenant("idle", reserved=[]), duration_s=duration_s), "Run"))
    assert 2 <= len(chart.findall("text[@class='x']")) <= 7
