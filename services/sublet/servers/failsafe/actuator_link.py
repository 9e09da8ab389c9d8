"""Joins the actuator and the failsafe of one process. It outlasts the actuator's terms, as an outage does."""

from collections.abc import Iterator
from contextlib import contextmanager

from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.controller import WebhookState
from sublet.runtime.term.inbox import Inbox


class ActuatorLink:
    def __init__(self) -> None:
        self.actuator: Actuator | None = None
        """The one that has led here most recently."""
        self.webhook = WebhookState("unsure")
        self._inbox: Inbox | None = None

    @contextmanager
    def leading(self, actuator: Actuator, inbox: Inbox) -> Iterator[None]:
        self.actuator, self._inbox = actuator, inbox
        inbox.put([self.webhook])
        try:
            yield
        finally:
            if self._inbox is inbox:
                self._inbox = None

    def tell(self, webhook: WebhookState) -> None:
        if webhook != self.webhook and self._inbox is not None:
            self._inbox.put([webhook])
        self.webhook = webhook
