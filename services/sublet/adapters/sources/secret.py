"""The credentials of one source, as a Secret's keys and values. They stay in memory and out of messages."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sublet.adapters.sources import SourceError
from sublet.api import utf8

_TLS_KEYS = ("ca.crt", "tls.crt", "tls.key")


class SourceSecret:
    """Secrets with equal values are equal, so that their pools can share a client."""

    def __init__(
        self, values: Mapping[str, bytes | str] | None = None, *, may_use_own_identity: bool = False
    ) -> None:
        self._values = {
            key: value.encode() if isinstance(value, str) else value for key, value in (values or {}).items()
        }
        self.may_use_own_identity = may_use_own_identity
        """Whether the source may fall back on the credentials of the process that runs it."""
        self._identity = (frozenset(self._values.items()), may_use_own_identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SourceSecret) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"SourceSecret(keys={sorted(self._values)})"

    def get(self, key: str) -> str | None:
        """Return a value without what `echo` or an editor put around it. An empty value counts as absent."""
        try:
            text = utf8.decode(self._values.get(key, b""))
        except utf8.NotUtf8Error:
            raise _unusable(f"{key} is not UTF-8") from None
        if "\0" in text:
            raise _unusable(f"{key} is not UTF-8")
        # A password may really begin or end with a space.
        return (text.strip("\r\n") if key == "password" else text.strip()) or None

    def require(self, key: str) -> str:
        if (value := self.get(key)) is None:
            raise SourceError("SecretUnusable", f"the source needs a Secret with the key {key}")
        return value

    @property
    def has_tls(self) -> bool:
        return any(self.get(key) for key in _TLS_KEYS)

    def tls(self) -> ssl.SSLContext:
        """Return a new context that checks the server against `ca.crt`, or else the system's authorities."""
        try:
            context = ssl.create_default_context(cadata=self._pem("ca.crt"))
        except ssl.SSLError:
            raise _unusable("ca.crt is not a certificate as PEM") from None
        certificate, key = self._pem("tls.crt"), self._pem("tls.key")
        if certificate is None and key is None:
            return context
        if certificate is None or key is None:
            raise _unusable("tls.crt and tls.key are needed together, and it has only one")
        try:
            with _as_file(certificate) as certificate_path, _as_file(key) as key_path:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(certificate_path, key_path, password="")
        except OSError:
            raise _unusable(
                "tls.crt and tls.key are not a certificate and its unencrypted key as PEM"
            ) from None
        return context

    def _pem(self, key: str) -> str | None:
        if (text := self.get(key)) is None:
            return None
        # OpenSSL refuses indented lines. Python refuses all but ASCII, which a bundle has in its comments.
        lines = (line.strip() for line in text.encode("ascii", "ignore").decode().splitlines())
        return "\n".join(filter(None, lines)) + "\n"


def _unusable(problem: str) -> SourceError:
    return SourceError("SecretUnusable", f"the Secret's {problem}")


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """Yield the path of a pipe that holds the text, since `ssl` loads a key only from a path."""
    reading, writing = os.pipe()
    try:
        try:
            # A text that is too long for the pipe is cut short, and must not block the event loop.
            os.set_blocking(writing, False)
            os.write(writing, text.encode())
        finally:
            os.close(writing)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
