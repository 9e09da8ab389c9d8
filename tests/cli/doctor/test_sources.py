"""What the doctor sends to a source, and how it weighs its own reading against the Pool's condition."""

import asyncio
from typing import get_args

import pytest
from aiohttp import web

from loadtest.stack.documents import document
from loadtest.stack.servers.http import http_stand_in
from sublet.adapters.cluster.kubernetes.http.connection import StatusError
from sublet.adapters.sources import SourceError, SourceReason
from sublet.api.policy import Policy
from sublet.cli.doctor import read_sources
from sublet.cli.doctor.checks.permissions import REVIEWING
from sublet.cli.doctor.checks.policy import check_conditions
from sublet.cli.doctor.checks.sources import SOURCE_FIXES, check_sources
from sublet.cli.doctor.snapshot import ClusterSnapshot, SourceTrial, sources_of
from sublet.runtime.poller import shared
from tests.cli.doctor.running import kinds_of, text_of


def snapshot_of(*sources, known=None, grid=None, **spec):
    pool = document("Pool", "work", "apps", tenant="a", targetRef={"name": "work"}, sources=sources, **spec)
    grids, tenants = [document("Grid", "main", **grid or {})], [document("Tenant", "a", reserved={"cpu": 4})]
    snapshot = ClusterSnapshot(
        0, {}, {"Deployment": []}, policy=Policy(grids=grids, tenants=tenants, pools=[pool])
    )
    if known:
        status = {"status": str(known == "Known"), "reason": known, "message": "Why", "observedGeneration": 1}
        conditions = [status | {"type": "DemandKnown"}, status | {"type": "Accepted", "status": "True"}]
        metadata = pool["metadata"] | {"generation": 1}
        snapshot.lists["Pool"] = [pool | {"metadata": metadata, "status": {"conditions": conditions}}]
    return snapshot


def prometheus(url, query="q", **more):
    return {"prometheus": {"url": url, "waiting": query}, **more}


@pytest.mark.parametrize(
    ("here", "while_known", "while_failing", "with_no_status"),
    [
        (None, [], ["error"], []),
        ("Unreachable", [], ["error"], ["warning"]),
        ("AccessDenied", ["warning"], ["error"], ["error"]),
        ("ClientMissing", [], ["error"], ["skipped"]),
    ],
)
def test_the_condition_counts_for_more_than_a_reading_from_here(
    here, while_known, while_failing, with_no_status
):
    def severities(known):
        snapshot = snapshot_of(prometheus("http://queue.test"), known=known)
        error = here and SourceError(here, "it fails")
        snapshot.source_trials = [SourceTrial(*each, error) for each in sources_of(snapshot.policy)]
        return [each.severity for each in (*check_sources(snapshot), *check_conditions(snapshot))]

    assert list(map(severities, ("Known", "TimedOut", None))) == [while_known, while_failing, with_no_status]


async def test_each_source_is_tried_and_one_that_hangs_hides_no_other(monkeypatch):
    monkeypatch.setattr(shared, "READ_TIMEOUT_S", 1)

    async def refuse(request):
        return web.Response(status=401)

    async def hang(reader, writer):
        await reader.read()
        writer.close()

    async with http_stand_in(refuse) as url, await asyncio.start_server(hang, "127.0.0.1", 0) as silent:
        snapshot = snapshot_of(
            prometheus(f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"), prometheus(url)
        )
        snapshot.source_trials = await read_sources.try_sources(None, snapshot)

    findings = list(check_sources(snapshot))
    assert kinds_of(findings) == ["error SourceUnreadable", "warning SourceUnreadable"]
    assert "sources[0].prometheus cannot be read from here (TimedOut)" in text_of(findings)
    assert "sources[1].prometheus cannot be read from here (AccessDenied)" in text_of(findings)


async def test_nothing_is_sent_with_the_users_own_credentials_an_unreviewed_secret_or_for_a_bridge(
    monkeypatch,
):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "own")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    requests = []

    async def record(request):
        requests.append(request)
        return web.Response(status=401)

    async with http_stand_in(record) as url:
        sqs = {"sqs": {"queueUrl": f"{url}/123456789012/q", "region": "eu-west-1"}}
        with_secret = prometheus(url, secretRef={"name": "login"})
        snapshot = snapshot_of(sqs, with_secret, grid={"sourcesUseOwnIdentity": True})
        snapshot.refused[REVIEWING] = StatusError(403, {})
        snapshot.source_trials = await read_sources.try_sources(None, snapshot)
        assert (
            await read_sources.try_sources(None, snapshot_of(prometheus(url), sourcesReadBy="bridge")) == []
        )

    assert kinds_of(check_sources(snapshot)) == ["skipped SourceNotTried"] * 2
    assert "sends your own credentials to no source" in text_of(check_sources(snapshot))
    assert requests == []


@pytest.mark.parametrize("reader", ["sublet", "bridge"])
def test_a_pool_that_waits_for_a_bridge_is_told_to_run_one(reader):
    snapshot = snapshot_of(prometheus("http://queue.test"), known="NotReadYet", sourcesReadBy=reader)
    (finding,) = check_conditions(snapshot)
    assert ("sublet bridge --pools" in finding.fix) == (reader == "bridge")


def test_every_reason_has_a_fix():
    assert set(SOURCE_FIXES) == set(get_args(SourceReason))
