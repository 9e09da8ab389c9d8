"""Connects the actuator and the failsafe of one process. The link outlives each term of leadership."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.controller import WebhookState
from sublet.runtime.term.inbox import Inbox


class ActuatorLink:
    def __init__(self) -> None:
        self.actuator: Actuator | None = None
        """The actuator that has most recently been the leader in this process."""
        self.webhook = WebhookState("unsure")
        self.has_news = asyncio.Event()
        """Set when the actuator decides under a new policy, or for the first time after a gap."""
        self._inbox: Inbox | None = None

    @contextmanager
    def leading(self, actuator: Actuator, inbox: Inbox) -> Iterator[None]:
        self.actuator = actuator
        actuator.on_policy = self.has_news.set
        self._inbox = inbox
        inbox.put([self.webhook])
        try:
            yield
        finally:
            if self._inbox is inbox:
                self._inbox = None

    def set_webhook_state(self, webhook: WebhookState) -> None:
        if webhook != self.webhook and self._inbox is not None:
            self._inbox.put([webhook])
        self.webhook = webhook
