"""Audits a whole history in one call."""

from sublet.history.audit import EXACT, Auditor


def audit(policy, envelopes, tolerance=EXACT):
    """Return the first breach among events that are in time order."""
    return Auditor(policy, tolerance).read(envelopes)
