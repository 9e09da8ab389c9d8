"""Writes the commands that give Sublet a source's credentials.

The importer handles only the places where credentials are stored. A command copies each from its place in the
cluster, so no value appears in the output, in a shell's history or in a list of processes.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_LABEL = "sublet.dev/source=true"


@dataclass(frozen=True)
class Stored:
    """A value in the cluster."""

    kind: str
    name: str
    key: str
    """The key of a Secret or a ConfigMap. In any other kind, a JSONPath."""
    text: str | None = field(default=None, repr=False, compare=False)
    """The value, if it is in the files and is not in a Secret."""
    edit: str | None = None
    """A sed script that turns the value into what Sublet needs."""

    def edited(self, script: str) -> "Stored":
        return replace(self, edit=script, text=None)

    def command(self, namespace: str) -> str:
        output = {
            "secret": f'go-template={{{{index .data "{self.key}" | base64decode}}}}',
            "configmap": f'go-template={{{{index .data "{self.key}"}}}}',
        }.get(self.kind, f"jsonpath={{{self.key}}}")
        get = shlex.join(["kubectl", "get", "-n", namespace, self.kind, self.name, "-o", output])
        return f"{get} | sed -nE {shlex.quote(self.edit)}" if self.edit else get


Pieces = Sequence[str | Stored]
"""A value that is put together from plain text and stored values."""


class SecretPlan(NamedTuple):
    namespace: str
    name: str
    copied: Mapping[str, Pieces]
    """The keys of a new Secret. It is empty if an existing Secret serves as it is."""


def plan_secret(namespace: str, new_name: str, keys: Mapping[str, Pieces]) -> SecretPlan:
    """Use the team's own Secret if it has all the keys under Sublet's names, and otherwise a copy."""
    first = next(iter(keys.values()))[0]
    if isinstance(first, Stored) and all(
        list(pieces) == [Stored("secret", first.name, key)] for key, pieces in keys.items()
    ):
        return SecretPlan(namespace, first.name, {})
    return SecretPlan(namespace, new_name, keys)


def commands_for(plans: Iterable[SecretPlan], service_account: str) -> Iterator[str]:
    """Commands for bash or zsh. `service_account` is Sublet's, as `namespace:name`."""
    by_namespace: dict[str, dict[str, SecretPlan]] = {}
    for plan in plans:
        by_namespace.setdefault(plan.namespace, {})[plan.name] = plan
    for namespace, secrets in by_namespace.items():
        yield from (_creation(plan) for plan in secrets.values() if plan.copied)
        yield shlex.join(["kubectl", "label", "-n", namespace, "--overwrite", "secret", *secrets, _LABEL])
        # Each Secret has its own Role, so that a later import takes nothing from an earlier one.
        for name in secrets:
            create, role = ["kubectl", "create", "-n", namespace], f"sublet-{name}"
            rule = ["--verb=get", "--resource=secrets", f"--resource-name={name}"]
            yield shlex.join([*create, "role", role, *rule])
            yield shlex.join(
                [*create, "rolebinding", role, f"--role={role}", f"--serviceaccount={service_account}"]
            )


def _creation(plan: SecretPlan) -> str:
    lines = [shlex.join(["kubectl", "create", "-n", plan.namespace, "secret", "generic", plan.name])]
    for key, parts in plan.copied.items():
        pieces: list[str | Stored] = []
        for piece in parts:
            if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
                pieces[-1] += piece
            else:
                pieces.append(piece)
        commands = (
            piece.command(plan.namespace) if isinstance(piece, Stored) else f"printf %s {shlex.quote(piece)}"
            for piece in pieces
        )
        script = "; ".join(commands)
        if len(pieces) > 1:
            # A value that was stored with `echo` ends in a line break, which must not end up inside a URL.
            script = f"{{ {script}; }} | tr -d '\\r\\n'"
        lines.append(f"--from-file={key}=<({script})")
    return " \\\n  ".join(lines)
