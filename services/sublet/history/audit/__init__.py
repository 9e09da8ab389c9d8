"""Holds a history of public events to the rules. It knows only the contract, and no service's code."""

from sublet.history.audit.auditor import Auditor, audit
from sublet.history.audit.findings import EXACT, RECORDED, Breach, Leeway, Rule

__all__ = ["EXACT", "RECORDED", "Auditor", "Breach", "Leeway", "Rule", "audit"]
