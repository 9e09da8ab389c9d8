import logging

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import DeadLetter, Hold, TaskEnded
from sublet.controllers.framework.controller import Emit, OperatorWarning
from sublet.controllers.wiring import SERVICES
from sublet.runtime.commentary import COMPLAINTS_WINDOW_S, MOST_COMPLAINTS, Commentary

WHY = {"reason": "Why", "message": "Because."}
COMPLAINTS = [
    OperatorWarning(**WHY),
    Emit(TaskEnded(task="t", tenant="a", outcome="refused", **WHY), Cause("1")),
    Emit(Hold(task="t", tenant="a", nodes=[], state="refused", **WHY), Cause("1")),
    Emit(DeadLetter(topic="t", partition=0, offset=0, original="", **WHY), Cause("1")),
]


@pytest.mark.parametrize("complaint", COMPLAINTS)
def test_a_flood_of_one_complaint_is_counted_and_hides_no_other(caplog, complaint):
    caplog.set_level(logging.INFO)
    commentary = Commentary(SERVICES["ledger"], 0)

    commentary.on_outputs([complaint] * (MOST_COMPLAINTS + 6))
    commentary.on_sources({}, COMPLAINTS_WINDOW_S - 1)
    commentary.on_outputs([complaint, OperatorWarning("Other", "Something else.")])
    commentary.on_sources({}, COMPLAINTS_WINDOW_S)
    commentary.on_outputs([complaint])

    line = caplog.messages[0]
    summary = "7 more lines of Why were left out."
    assert caplog.messages == [*[line] * MOST_COMPLAINTS, "Something else.", summary, line]
