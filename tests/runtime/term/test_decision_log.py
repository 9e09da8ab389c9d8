import logging

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import DeadLetter, HoldChanged, TaskEnded
from sublet.controllers.framework.controller import Emit, OperatorWarning
from sublet.controllers.wiring import SERVICES
from sublet.runtime.term.decision_log import MAX_LINES_PER_REASON, RATE_LIMIT_WINDOW_S, DecisionLog

WHY = {"reason": "Why", "message": "Because."}
COMPLAINTS = [
    OperatorWarning(**WHY),
    Emit(TaskEnded(task="t", tenant="a", outcome="refused", **WHY), Cause("1")),
    Emit(HoldChanged(task="t", tenant="a", nodes=[], state="refused", **WHY), Cause("1")),
    Emit(DeadLetter(topic="t", partition=0, offset=0, original="", **WHY), Cause("1")),
]


@pytest.mark.parametrize("complaint", COMPLAINTS)
def test_a_flood_of_one_complaint_is_counted_and_hides_no_other(caplog, complaint):
    caplog.set_level(logging.INFO)
    log = DecisionLog(SERVICES["ledger"], 0)

    log.on_outputs([complaint] * (MAX_LINES_PER_REASON + 6))
    log.on_watermarks({}, RATE_LIMIT_WINDOW_S - 1)
    log.on_outputs([complaint, OperatorWarning("Other", "Something else.")])
    log.on_watermarks({}, RATE_LIMIT_WINDOW_S)
    log.on_outputs([complaint])

    line = caplog.messages[0]
    summary = "7 more lines of Why were left out."
    assert caplog.messages == [*[line] * MAX_LINES_PER_REASON, "Something else.", summary, line]
