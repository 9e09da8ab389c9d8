"""Feeds a controller that watches Kubernetes with the policy file, the watch, and the usage of nodes."""

import asyncio
import logging
from itertools import islice

from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Cluster, ClusterError, Usage
from sublet.controllers.framework.controller import Controller
from sublet.controllers.wiring import ClusterInput
from sublet.runtime.context import RuntimeContext
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.term.inbox import Inbox

_DEFAULT_INTERVAL_S = 30
"""How often usage is polled while no grid has `balance`."""
_SLOWDOWN_AFTER_FAILURE = 4
_CHECK_POLICY_EVERY_S = 0.5
_NODES_PER_STEP = 100


def feed_policy(
    source: Policy | PolicyFile | None, inbox: Inbox, tasks: asyncio.TaskGroup, log: logging.Logger
) -> None:
    if isinstance(source, PolicyFile):
        inbox.put([source.policy])
        tasks.create_task(source.watch(lambda policy: inbox.put([policy]), log))
    elif source is not None:
        inbox.put([source])


async def start_watch(cluster: Cluster, inbox: Inbox, tasks: asyncio.TaskGroup) -> None:
    """Return once the initial list of objects is in the inbox. The watch goes on in the task group."""
    synced = asyncio.Event()

    async def watch() -> None:
        async with cluster.watch() as deltas:
            async for delta in deltas:
                inbox.put([delta])
                synced.set()
                await inbox.wait_for_space()

    tasks.create_task(watch())
    await synced.wait()


async def poll_usage(
    context: RuntimeContext, spec: ClusterInput, controller: Controller, inbox: Inbox
) -> None:
    """Poll the metrics API. The watermark does not wait for it, and its failure does not end the term."""
    assert context.cluster is not None
    # Let the controller read the policy first.
    await inbox.wait_until_taken()
    while True:
        began, balances = context.clock(), spec.balances(controller)
        try:
            usage = spec.check_usage(await context.cluster.usage(pods=bool(balances)), context.clock())
        except ClusterError as error:
            usage = Usage(trouble=str(error))
        # A few nodes go into each step, so that other input is not held up.
        nodes = iter(usage.nodes.items())
        for _ in range(0, len(usage.nodes) or 1, _NODES_PER_STEP):
            inbox.put([Usage(dict(islice(nodes, _NODES_PER_STEP)), usage.pods, usage.trouble)])
            await inbox.wait_until_taken()
        interval_s = min((each.interval for each in balances), default=_DEFAULT_INTERVAL_S)
        due = began + max(interval_s, _CHECK_POLICY_EVERY_S) * (
            _SLOWDOWN_AFTER_FAILURE if usage.trouble else 1
        )
        while (left_s := due - context.clock()) > 0:
            await asyncio.sleep(min(_CHECK_POLICY_EVERY_S, left_s))
            if spec.balances(controller) != balances:
                break
