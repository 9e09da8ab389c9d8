import math
from datetime import UTC

import pytest

from sublet.api.policy.tenant import TenantSpec
from sublet.api.units import format_duration, format_time, parse_duration, parse_quantity, parse_time

NEW_YEAR = 1767225600


@pytest.mark.parametrize(
    ("written", "amount"),
    [
        (2, 2),
        (0.5, 0.5),
        ("500m", 0.5),
        ("1100m", 1.1),
        ("2Gi", 2**31),
        ("1.5k", 1500),
        ("1e3", 1000),
        ("1E", 10**18),
    ],
)
def test_quantities_are_read_as_kubernetes_reads_them(written, amount):
    assert parse_quantity(written) == amount


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("90", 90), ("90s", 90), ("1h30m", 5400), ("7d", 604800), ("250ms", 0.25)],
)
def test_durations_are_seconds_or_have_units(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("parse", [parse_quantity, parse_duration])
@pytest.mark.parametrize(
    ("written", "words"),
    [
        (math.nan, "NaN is not a"),
        (math.inf, "too large"),
        pytest.param(10**5000, "too large", id="huge"),
        (-1, "-1 is negative"),
        ("-3m", "is negative"),
        (True, "true is not a"),
        (None, "null is not a"),
        ("", "is not a"),
        ("2GB", "is not a"),
        ("1,5", "is not a"),
    ],
)
def test_what_is_no_amount_is_refused_by_name(parse, written, words):
    with pytest.raises(ValueError, match=words):
        parse(written)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (0.25, "0.25s"), (59.9999, "1m"), (5400, "1h30m"), (3601, "1h1s")]
)
def test_a_formatted_duration_reads_back(seconds, text):
    assert format_duration(seconds) == text
    assert parse_duration(text) == pytest.approx(seconds, abs=0.001)


@pytest.mark.parametrize(
    "written", ["2026-01-01T00:00:00Z", "2026-01-01t00:00:00z", "2025-12-31T19:00:00.000000001-05:00"]
)
def test_times_are_read_in_any_zone_and_precision(written):
    assert parse_time(written) == NEW_YEAR


def test_a_time_without_a_zone_needs_one_assumed():
    assert parse_time("2026-01-01 00:00", assumed_zone=UTC) == NEW_YEAR
    with pytest.raises(ValueError, match="no time zone"):
        parse_time("2026-01-01 00:00")


@pytest.mark.parametrize("written", ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-01:00"])
def test_a_time_that_could_not_be_written_again_is_refused(written):
    with pytest.raises(ValueError, match="between the years"):
        parse_time(written)


def test_formatted_times_sort_as_text():
    texts = [format_time(NEW_YEAR + offset) for offset in (0, 0.000001, 0.5, 1)]
    assert texts == sorted(set(texts))


def test_a_limit_in_thousandths_of_a_byte_is_refused():
    assert TenantSpec.model_validate({"maxOpenBytes": "384M"}).max_open_bytes == 384_000_000
    with pytest.raises(ValueError, match="Write M or Mi"):
        TenantSpec.model_validate({"maxOpenBytes": "384m"})
