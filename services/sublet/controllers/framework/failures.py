"""Quotes an error from Kubernetes inside one of Sublet's own messages."""

from sublet.controllers.framework.cluster import Failure

QUOTED_CHARACTERS = 600
"""With Sublet's words around it, a quotation must fit the 1,024 characters of a Kubernetes Event."""


def quote(failure: Failure) -> str:
    message, half = " ".join(failure.message.split()).removesuffix("."), QUOTED_CHARACTERS // 2
    if len(message) > QUOTED_CHARACTERS:
        # The cause is often at the end of a chain of errors.
        message = f"{message[:half]} ... {message[-half:]}"
    return f"{failure.reason}: {message}." if message else f"{failure.reason}."
