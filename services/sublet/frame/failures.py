"""How Kubernetes' own words are passed on."""

from sublet.cluster.port import Failure

QUOTED_CHARACTERS = 600
"""With Sublet's words around it, a quotation must fit the 1,024 characters of a Kubernetes Event."""


def quote(failure: Failure) -> str:
    message = " ".join(failure.message.split())[:QUOTED_CHARACTERS].removesuffix(".")
    return f"{failure.reason}: {message}." if message else f"{failure.reason}."
