"""Notices the loss of the webhook, after which a tenant's new pods start without waiting for room."""

from collections.abc import Callable

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.reconciler import KeyedReconciler


class WebhookWatch(KeyedReconciler):
    """An installation that has never reached a webhook may have none, and gate by templates instead."""

    def __init__(self, cache: Cache, refresh_statuses: Callable[[], None]) -> None:
        super().__init__(cache)
        self._refresh_statuses = refresh_statuses
        self._was_up = False
        self.is_lost = False

    def observe(self, changes: CacheChanges, now: Now) -> None:
        state = self._cache.webhook.state
        self._was_up |= state == "up"
        if self.is_lost != (self._was_up and state == "down"):
            self.is_lost = not self.is_lost
            self._refresh_statuses()

    def _next_call(self, key: str, now: Now) -> None:
        """The failsafe does all the writing that the webhook needs."""
