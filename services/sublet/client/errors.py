"""What a call to the gateway can raise."""

from collections.abc import Sequence

from sublet.api.gateway import TaskStatus


class SubletError(Exception):
    """The base of the client's errors. The text is one line that names the cause."""

    retry_after: float = 0
    """How many seconds the gateway has asked the caller to wait, if it found the caller too fast."""
    in_doubt: bool = False
    """Whether the call may have taken effect all the same."""
    submitted: Sequence[TaskStatus] = ()
    """From `submit_many`: the statuses of the first tasks, which Sublet had answered for."""
    unconfirmed: Sequence[str] = ()
    """From `submit_many`: the names of the next tasks, if Sublet may have them. It has none of the rest."""


class RefusedError(SubletError):
    """The gateway refused the request. A retry would not help."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        """One CamelCase word, such as `Forbidden`."""
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class HoldLostError(SubletError):
    """A hold has ended before its holder was done with it."""


class UnavailableError(SubletError):
    """The gateway was away or too busy for `patience` seconds. The call may still have taken effect."""
