"""How commands fail: with a line for each cause and no traceback, and with exit status 2 for bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click


class CommandError(click.ClickException):
    def __init__(self, message: object) -> None:
        super().__init__(str(message))

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(self.message, file, err=True)


class InputError(CommandError):
    exit_code = 2


@contextmanager
def reading_credentials() -> Iterator[None]:
    from sublet.adapters.credentials import CredentialError

    try:
        yield
    except CredentialError as error:
        raise InputError(f"{error}.") from None


@contextmanager
def writing(path: Path | None, *, inputs: tuple[Path | None, ...] = ()) -> Iterator[IO[bytes] | None]:
    """Open an output file. Do so before the work begins, so that a wrong path does not waste a long run."""
    if path is None:
        yield None
        return
    if path.is_file() and any(each and each.exists() and each.samefile(path) for each in inputs):
        raise InputError(f"{path}: This is an input, and would be overwritten.")
    try:
        file = path.open("wb")
    except OSError as error:
        raise InputError(f"{path}: Cannot be written: {error.strerror}.") from None
    try:
        with file:
            yield file
    except OSError as error:
        raise CommandError(f"{path}: Cannot be written: {error.strerror}.") from None
