"""How often Secrets are fetched, and what a reading gets meanwhile. Time is virtual."""

import asyncio

from loadtest.stack import virtual_time
from loadtest.stack.faulty_cluster import FaultyCluster
from loadtest.stack.faulty_cluster.embedded import ExtendedEmbeddedCluster
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.secrets_cache import SourceSecrets
from sublet.controllers.framework.cluster import ClusterError


class CountingCluster(ExtendedEmbeddedCluster):
    def __init__(self):
        super().__init__(FaultyCluster(pod_start_s=0))
        self.calls, self.is_away = 0, False
        self.secrets = SourceSecrets(self)
        self.put_secret("apps", "login", {"password": b"old"})

    async def source_secret(self, namespace, name):
        self.calls += 1
        await asyncio.sleep(10 if self.is_away else 0.01)
        if self.is_away:
            raise ClusterError("It is away.")
        return await super().source_secret(namespace, name)

    async def seen(self, after_s=0, namespace="apps"):
        await asyncio.sleep(after_s)
        try:
            return (await self.secrets.values(namespace, "login"))["password"]
        except SourceError as error:
            assert error.reason == "SecretUnusable"
            return error.message


def test_many_readings_share_few_calls_and_see_a_rotation():
    async def play():
        cluster = CountingCluster()
        for _ in range(60):
            assert await asyncio.gather(*(cluster.seen(1) for _ in range(5))) == [b"old"] * 5
        assert cluster.calls == 3
        cluster.put_secret("apps", "login", {"password": b"new"})
        assert await cluster.seen(25) == b"new"
        assert "has no Secret" in await cluster.seen(namespace="other")

    virtual_time.run(play())


def test_the_last_values_are_used_without_delay_while_kubernetes_is_away():
    async def play():
        cluster = CountingCluster()
        await cluster.seen()
        cluster.is_away, began = True, virtual_time.clock()
        assert {await cluster.seen(1) for _ in range(100)} == {b"old"}
        assert virtual_time.clock() - began < 102
        assert "Kubernetes does not answer" in await cluster.seen(namespace="other")

    virtual_time.run(play())


def test_a_label_or_a_role_that_is_withdrawn_takes_the_values_away_until_it_is_back():
    async def play():
        cluster = CountingCluster()
        await cluster.seen()
        cluster.ungranted.add("apps")
        assert "grant that with a Role in the namespace apps" in await cluster.seen(25)
        cluster.ungranted.clear()
        assert await cluster.seen(10) == b"old"
        cluster.put_secret("apps", "login", {"password": b"old"}, labelled=False)
        assert "no Secret login with the label sublet.dev/source" in await cluster.seen(25)

    virtual_time.run(play())


def test_a_reading_that_is_cancelled_does_not_fail_another():
    async def play():
        cluster = CountingCluster()
        first, second = (asyncio.create_task(cluster.seen()) for _ in range(2))
        await asyncio.sleep(0.005)
        first.cancel()
        assert (await second, cluster.calls) == (b"old", 1)

    virtual_time.run(play())
