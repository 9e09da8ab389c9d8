"""Follows an application's own queue through its events. The ledger counts these tasks and never retries one.

`backend` is the entry point. `depths` serves applications that report only the length of their queue, and
`delays` holds tasks that are not due. The other modules keep a busy worker from looking idle when events are
late (`unconfirmed`), lost (`lost_starts`, `lost_finishes`) or name a replaced pod (`replacements`), or tell
the scaler that a busy worker did look idle (`interruptions`).
"""
