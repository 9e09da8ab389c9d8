"""A server's TLS context, which reloads its files so that a renewed certificate needs no restart."""

import logging
import ssl
from pathlib import Path

import click

from sublet.cli.shared.errors import InputError

log = logging.getLogger("sublet.tls")


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise click.UsageError("--tls-cert and --tls-key go together.")
    try:
        return _ServedCertificate(certificate, key).context
    except OSError as error:
        is_invalid = isinstance(error, ssl.SSLError)
        cause = "These are not a certificate and its unencrypted key" if is_invalid else error.strerror
        raise InputError(f"{certificate}, {key}: {cause}.") from None


class _ServedCertificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = (certificate, key)
        self._versions = self._file_versions()
        self.context = self._latest = self._load()
        # OpenSSL calls this at the start of every handshake, whether or not the client names a host.
        self.context.sni_callback = self._on_hello

    def _on_hello(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> None:
        if self._versions != (versions := self._file_versions()):
            self._versions = versions
            try:
                self._latest = self._load()
            except OSError as error:
                log.warning("Keeping the last certificate, since %s is invalid: %s", self._files[0], error)
        connection.context = self._latest

    def _file_versions(self) -> list[tuple[int, int, int]]:
        try:
            return [(each.st_ino, each.st_mtime_ns, each.st_size) for each in map(Path.stat, self._files)]
        except OSError:
            return []

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(*self._files, password="")
        return context
