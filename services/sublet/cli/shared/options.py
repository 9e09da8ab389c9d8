"""What the subcommands have in common: kinds of values, and how they fail."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)


class CommandError(click.ClickException):
    """One line for each cause, and no traceback."""

    def __init__(self, message: object, exit_code: int = 1) -> None:
        super().__init__(str(message))
        self.exit_code = exit_code  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(self.message, file, err=True)


def env_option(flag: str, *names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that is also a variable: `--topic-prefix` is `SUBLET_TOPIC_PREFIX`."""
    variable = "SUBLET" + flag[1:].replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, show_default=True, **attributes)


def with_options(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def require_cluster(kubeconfig: Path | None) -> None:
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise click.UsageError(
            "Outside a pod, name the cluster with --kubeconfig FILE. Sublet never guesses it."
        )


def namespaced(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not namespace or not name or "/" in name:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return namespace, name


def duration(text: str) -> float:
    from sublet.api.units import parse_duration

    return parse_duration(text)


def time(text: str) -> float:
    from datetime import UTC

    from sublet.api.units import parse_time

    return parse_time(text, assumed_zone=UTC)


def url(text: str) -> str:
    from urllib.parse import urlsplit

    # Neither message quotes it, in case it holds a password.
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise click.BadParameter("it must begin with http:// or https:// and name a host")
    if "@" in parts.netloc:
        raise click.BadParameter("it must hold no username or password, since it is logged")
    return text


@contextmanager
def reading_credentials() -> Iterator[None]:
    from sublet.adapters.credentials import CredentialError

    try:
        yield
    except CredentialError as error:
        raise CommandError(f"{error}.", 2) from None


@contextmanager
def reading_files() -> Iterator[None]:
    from sublet.adapters.files.errors import BadInputError

    try:
        yield
    except BadInputError as error:
        raise CommandError(error, 2) from None


@contextmanager
def writing(path: Path | None, *, inputs: tuple[Path | None, ...] = ()) -> Iterator[IO[bytes] | None]:
    """Opened before the work begins, so that a wrong path does not waste a long run."""
    if path is None:
        yield None
        return
    if path.is_file() and any(each and each.exists() and each.samefile(path) for each in inputs):
        raise CommandError(f"{path}: This is an input, and would be overwritten.", 2)
    try:
        file = path.open("wb")
    except OSError as error:
        raise CommandError(f"{path}: Cannot be written: {error.strerror}.", 2) from None
    try:
        with file:
            yield file
    except OSError as error:
        raise CommandError(f"{path}: Cannot be written: {error.strerror}.") from None
