"""Checks a history of public events against the rules that Sublet promises to keep.

The auditor imports only `sublet.api`, and repeats the controllers' arithmetic on purpose, so that a bug in a
controller cannot hide itself. `auditor` feeds each event to the model and then to the rules in `checks/`.
`model` holds the state that the events imply, in the parts `objects`, `tasks`, `quotas`, `reservations` and
`health`. `borrowing` says whether a worker is borrowed, and `room` whether a waiting one could have a place.
`breaches` has the types of the results.
"""

from sublet.history.audit.auditor import Auditor
from sublet.history.audit.breaches import EXACT, RECORDED, Breach, Rule, Tolerance

__all__ = ["EXACT", "RECORDED", "Auditor", "Breach", "Rule", "Tolerance"]
