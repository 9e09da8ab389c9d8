"""Reads secrets and certificates from files. Each use reads them again, so they can be rotated in place."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from sublet.api import utf8


class CredentialError(Exception):
    """A credential cannot be loaded. The text is one line, and never holds any part of a secret."""


def read_secret(path: Path) -> str:
    try:
        secret = utf8.decode(path.read_bytes()).rstrip("\r\n")
    except OSError as error:
        raise CredentialError(f"{path} cannot be read: {error.strerror}") from None
    except utf8.NotUtf8Error as error:
        raise CredentialError(f"{path}: {error}") from None
    if not secret or not secret.isprintable():
        raise CredentialError(f"{path} must hold one line of text, saved as UTF-8")
    return secret


@dataclass(frozen=True, slots=True)
class Tls:
    """A client's TLS settings. The server's certificate and name are always checked."""

    ca_file: Path | None = None
    """The default is the system's authorities."""
    cert_file: Path | None = None
    key_file: Path | None = None

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise _unusable(error, str(self.ca_file), "a certificate as PEM") from None
        if self.cert_file is not None:
            try:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                files = f"{self.cert_file} with {self.key_file}"
                raise _unusable(error, files, "a certificate and its unencrypted key") from None
        return context


def _unusable(error: OSError, files: str, expected: str) -> CredentialError:
    if isinstance(error, ssl.SSLError):
        return CredentialError(f"{files} is not {expected}")
    return CredentialError(f"{files} cannot be read: {error.strerror}")
