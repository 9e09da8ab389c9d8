"""Maps the `reason` of each refusal to its HTTP status."""

from sublet.api.gateway import Refusal

STATUS_OF = {
    "Unauthenticated": 401,
    "Forbidden": 403,
    "UnknownRoute": 404,
    "UnknownTask": 404,
    "UnknownTenant": 404,
    "UnknownWorker": 404,
    "WrongMethod": 405,
    "BodyTooSlow": 408,
    "LeaseLost": 409,
    "NameInUse": 409,
    "Retired": 409,
    "WrongQueue": 409,
    "BodyTooLarge": 413,
    "EventTooLarge": 413,
    "PayloadTooLarge": 413,
    "ResultTooLarge": 413,
    "WrongContentType": 415,
    "TooManyRequests": 429,
    "Unavailable": 503,
    "UnknownPod": 503,
}
UNPROCESSABLE = 422
"""For every other reason: a body that is not valid, or a task that no pool can take."""
RETRY_AFTER_S = 1
"""The `Retry-After` of a 429. A refused flow has about this much work waiting, or more."""


class RefusalError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(reason=reason, message=message)
        self.status = STATUS_OF.get(reason, UNPROCESSABLE)
