from dataclasses import replace
from typing import get_args

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.gateway import Lease, Refusal
from sublet.controllers.framework.cluster import (
    Deployment,
    Identity,
    Node,
    Placeholders,
    Pod,
    PodProfile,
    PodRejection,
)
from sublet.controllers.framework.constraints import Constraints, Requirement, Taint, Toleration
from sublet.controllers.framework.messages import balancer, gangs, requests, warmer
from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Stage
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport, TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure, PlanReport, Seat
from sublet.controllers.framework.serialization import declare_tags
from sublet.controllers.reserver.matcher import NEVER_STALE
from sublet.runtime.framing import FormatError, Frame
from sublet.runtime.wire import ResyncRequest, Watermark, WireMessage, unwrap, wrap
from tests.runtime.world import policy_of
from tests.stored.samples import full_samples

TIME = 1_700_000_000.123456
CAUSE = Cause("event-1", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
REQUESTS = {"cpu": 1500, "memory": 400 * 2**30 * 1000}
CONSTRAINTS = Constraints(
    {"pool": "big"}, ((Requirement("zone", "In", ("a", "b")),), ()), (Toleration(), Toleration("token", ""))
)
POD = Pod("default", "w", "uid", REQUESTS, "a", "node", ready=True, killed_at=TIME, seat="seat-1")
MOVABLE = replace(POD, profile=PodProfile("Deployment/a", 9000, {"app": "a"}, CONSTRAINTS))
SPARE = Placeholders("spare", 2, (("cpu", 4000),), (("pool", "big"),), CONSTRAINTS.tolerations)
EVENTS = [
    TaskSubmitted(
        task="t", tenant="a", pool=["x", "y"], requests={"memory": "2Gi"}, max_attempts=5, timeout="3m"
    ),
    TaskStarted(task="t", tenant="a", worker="w", attempt=0),
    TaskFinished(task="t", tenant="a"),
    TaskFinished(task="t", tenant="a", outcome="oom", peak_memory="1Gi"),
]
SAMPLES = [
    TaskEventBatch(1, [(event, TIME, CAUSE) for event in EVENTS]),
    ClusterReport(
        full=True,
        policy=policy_of({"a": 1, "b": 0.5}),
        nodes={"node": Node("node", REQUESTS, {"pool": "big"}, (Taint("token"),), True, TIME), "gone": None},
        targets={"a/a": Deployment("default", "a", 3, REQUESTS, CONSTRAINTS, gated=False), "b/b": None},
        worker_pods={"a/w": WorkerPod("a/a", POD, lost=True), "a/gone": None},
        placeholders={"spare": SPARE, "gone": None},
        rejections={"uid": PodRejection("default", "w", "uid", "node", TIME, REQUESTS, CONSTRAINTS)},
    ),
    warmer.WarmerReport(
        {"spare": SPARE},
        {
            "spare": warmer.HeadroomSummary(
                2, 1, 1, REQUESTS, (warmer.HeadroomCondition("Warm", False, "Booting", "Soon."),)
            )
        },
    ),
    DemandReport(
        shard=1,
        demand={"a/a": Demand(2, False, Cause("event-2"))},
        activity={"a/w": Activity(("t",), -1, TIME), "a/idle": Activity(), "a/gone": None},
    ),
    PlanReport(
        seats={"seat-1": Seat("a/a", "node", CAUSE), "seat-2": None},
        departures={
            "a/w": Departure(Stage.NOTICED, TIME, TIME + 210, CapacityClaim("b/b", TIME, 180, CAUSE)),
            "a/draining": Departure(Stage.DRAINING, TIME, 2e18),
            "a/spared": None,
        },
        withdrawn_notices={"a/spared": "NotNeeded"},
    ),
    gangs.ReserverReport(
        matches={"true": {"node": NEVER_STALE, "probed": TIME, "gone": None}, "false": {}, "unused": None},
        grants={"a/t": "site-1", "a/ended": None},
    ),
    balancer.PodInventory(True, {"default/w": MOVABLE, "default/bare": POD, "default/gone": None}),
    balancer.BalancerReport(
        moves={"default/w": balancer.Move("default", "w", "uid", "a", "b", "NodeOverloaded", TIME, CAUSE)},
        node_loads={"a": balancer.NodeLoad("main", "Moving", "One pod is leaving."), "b": None},
    ),
    ActuationFailure("a/w", "budget"),
    requests.Requests(
        1,
        [
            requests.Request(
                "1", "a", requests.PublishEvent(EVENTS[1], CAUSE.traceparent), Identity("team", "worker")
            ),
            requests.Request(
                "2", "a", requests.FinishAttempt("w", "t", 1, "oom", 2**30, {"rows": [1, None]})
            ),
            requests.Request("3", "a", requests.CancelRequest()),
        ],
    ),
    requests.Replies(
        [
            ("1", Lease(task="t", tenant="a", pool="a", attempt=1, lease=30, payload={"n": 1})),
            ("2", Refusal(reason="Retired", message="No more.")),
            ("3", requests.Finished()),
        ],
        restarted=0,
    ),
    Watermark(TIME),
    ResyncRequest(("observer", "ledger")),
]


@pytest.mark.parametrize("kind", get_args(WireMessage), ids=lambda kind: kind.__name__)
def test_every_kind_of_message_survives_the_wire(kind):
    for message in [*(sample for sample in SAMPLES if type(sample) is kind), *full_samples(kind)]:
        assert unwrap(wrap(message, "sender/0", 1)) == message


def test_pods_that_share_a_profile_still_do_after_the_wire():
    first, second = unwrap(
        wrap(balancer.PodInventory(pods={"a": MOVABLE, "b": MOVABLE}), "s/0", 1)
    ).pods.values()
    assert first.profile is second.profile


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("Forecast", "{}", "A message from scaler/0 cannot be read: the kind 'Forecast' is unknown"),
        ("Replies", '{"items": [["1", ["Oracle", {}]]]}', "items.0.1: the kind 'Oracle' is unknown"),
        ("Setback", '{"key": "a/w", "why": "weather"}', "A Setback message from scaler/0 .* why: Input"),
    ],
)
def test_what_a_later_version_has_added_is_refused(kind, body, cause):
    with pytest.raises(FormatError, match=f"{cause}.* run that version here too"):
        unwrap(Frame(kind, "scaler/0", 1, body.encode()))


def test_a_field_that_a_later_version_has_added_is_ignored():
    assert unwrap(Frame("Pulse", "scaler/0", 1, b'{"heard": 1, "later": 2}')) == Watermark(1)


@pytest.mark.parametrize(
    "tags",
    [
        {"a": Watermark},
        {"a": Watermark, "b": ResyncRequest, "c": ResyncRequest},
        {"a": Watermark, "b": ResyncRequest, "c": Cause},
    ],
    ids=["missing", "twice", "foreign"],
)
def test_each_member_of_a_union_needs_exactly_one_tag(tags):
    with pytest.raises(TypeError, match="must be in its union, and have one tag"):
        declare_tags(Watermark | ResyncRequest, tags)
