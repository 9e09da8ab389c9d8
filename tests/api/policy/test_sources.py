"""What `sublet validate` accepts and refuses of a Pool's sources and schedule."""

import pytest
import yaml

from loadtest.stack.documents import document
from sublet.adapters.files.errors import BadInputError
from sublet.adapters.files.policy import read_policy
from sublet.api.policy.schedule import pool_at
from sublet.api.units import parse_time
from tests.api.policy.source_cases import (
    KAFKA,
    REDIS,
    RIGHT,
    WINDOW,
    WRONG,
    WRONG_FOR_JOBS,
    prometheus,
    sources,
)


@pytest.fixture
def read(tmp_path):
    def read(spec, workers="targetRef", **tenant):
        fields = yaml.safe_load(f"{{tenant: a, {workers}: {{name: w}}, {spec}}}")
        objects = [
            document("Grid", "main"),
            document("Tenant", "a", **tenant),
            document("Pool", "p", **fields),
        ]
        (path := tmp_path / "policy.yaml").write_text(yaml.safe_dump_all(objects))
        return read_policy(path).pools[0].spec

    return read


def refusal(read, *arguments, **fields):
    with pytest.raises(BadInputError) as caught:
        read(*arguments, **fields)
    return str(caught.value)


@pytest.mark.parametrize("spec", RIGHT)
def test_a_right_pool_is_read_with_all_its_sources(read, spec):
    assert len(read(spec).sources) == len(yaml.safe_load(f"{{{spec}}}").get("sources", ()))


@pytest.mark.parametrize(
    ("spec", "field", "message"),
    [
        *WRONG,
        (prometheus("http://[::ffff:169.254.1.2]"), "prometheus.url", "link-local"),
        (prometheus("http://prometheus:99999"), "prometheus.url", "has a port"),
        (prometheus("http:///api"), "prometheus.url", "has no valid host"),
        (prometheus("http://me:hunter2/x@prometheus"), "prometheus.url", "has no valid host"),
        (sources(KAFKA, KAFKA.replace("[frames", "[other, frames")), "sources", "[0] and [1] name the same"),
        (sources(KAFKA.replace("[frames", "[frames, frames")), "kafka.topics", "twice"),
        (sources(f"{REDIS}, interval: 50ms"), "interval", "must be at least 100ms"),
    ],
)
def test_a_wrong_pool_is_refused_by_its_field_and_no_password_is_shown(read, spec, field, message):
    said = refusal(read, spec)
    assert f"{field}: " in said or f"{field} should" in said
    assert message in said
    assert "hunter2" not in said


@pytest.mark.parametrize("spec", WRONG_FOR_JOBS)
def test_a_pool_of_jobs_has_no_sources_and_no_spare_workers(read, spec):
    assert "templateRef makes a Job for each task" in refusal(read, spec, "templateRef", queue="sublet")


def test_sublets_own_queue_needs_no_source(read):
    assert "spec.sources: is for an external queue" in refusal(read, sources(REDIS), queue="sublet")


@pytest.mark.parametrize(
    ("bounds", "in_force"),
    [
        ("minReplicas: 0", (0, 6)),
        ("minReplicas: 9", (9, 9)),
        ("maxReplicas: 9", (2, 9)),
        ("maxReplicas: 1", (1, 1)),
    ],
)
def test_a_bound_that_a_window_leaves_out_is_the_pools_own_and_gives_way(read, bounds, in_force):
    spec = read(f"minReplicas: 2, maxReplicas: 6, schedule: [{{{WINDOW}, {bounds}}}]")
    by_day, closes = pool_at(spec, parse_time("2026-01-05T09:00:00Z"))
    by_night = pool_at(spec, closes)[0]
    assert (by_day.min_replicas, by_day.max_replicas) == in_force
    assert (by_night.min_replicas, by_night.max_replicas) == (2, 6)
