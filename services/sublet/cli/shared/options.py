"""The options and value types that many commands use."""

import os
from collections.abc import Callable
from datetime import UTC
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)


def env_option(name: str, *aliases: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that an environment variable can also set: `--topic-prefix` is `SUBLET_TOPIC_PREFIX`."""
    variable = "SUBLET" + name[1:].replace("-", "_").upper()
    return click.option(name, *aliases, envvar=variable, show_envvar=True, show_default=True, **attributes)


def require_cluster(kubeconfig: Path | None) -> None:
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise click.UsageError(
            "Outside a pod, name the cluster with --kubeconfig FILE. Sublet never guesses it."
        )


def on_command_line(name: str) -> bool:
    """Whether the option was typed. An environment variable may be meant for another installation."""
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def namespaced(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not namespace or not name or "/" in name:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return namespace, name


def duration(text: str) -> float:
    from sublet.api.units import parse_duration

    return parse_duration(text)


def memory_size(text: str) -> float:
    from sublet.adapters.files.fields import parse_memory_size

    if not (size := parse_memory_size(text)):
        raise ValueError("0 leaves no room for tasks. Give a size, such as 1Gi")
    return size


def time(text: str) -> float:
    from sublet.api.units import parse_time

    return parse_time(text, assumed_zone=UTC)


def url(text: str) -> str:
    from urllib.parse import urlsplit

    # Neither message quotes the URL, in case it contains a password.
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise click.BadParameter("it must begin with http:// or https:// and name a host")
    if "@" in parts.netloc:
        raise click.BadParameter("it must hold no username or password, since it is logged")
    return text


def option_group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds all of these options, in this order."""
    return lambda command: reduce(lambda decorated, add: add(decorated), reversed(options), command)


flag = partial(click.option, is_flag=True)
env_flag = partial(env_option, is_flag=True)
policy_option = click.option("--policy", type=FILE, help="A policy file. The default is the installation's.")
kubeconfig_option = env_option(
    "--kubeconfig", type=FILE, help="The cluster's kubeconfig. In a pod, the default is its service account."
)
