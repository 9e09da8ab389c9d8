"""What a call to the gateway can raise."""


class SubletError(Exception):
    """The base of the client's errors. The text is one line that names the cause."""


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
    """The gateway did not answer within `patience` seconds. The call may still have taken effect."""
