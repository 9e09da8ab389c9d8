"""The baseline: the published schemas that later versions must stay compatible with."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from schemas.generate.compatibility import breaks
from schemas.generate.json_schemas import schema_files
from sublet.api.events import FROM_SUBLET

_WRITTEN_BY_SUBLET = {f"events/{event.name}.v1.json" for event in FROM_SUBLET}


def breaking_changes(baseline: Path, files: Mapping[str, str]) -> list[str]:
    """The breaking changes from the baseline to `files`, which maps each schema's path to its text."""
    found = []
    for file in sorted(baseline.glob("*/*.json")):
        if (path := file.relative_to(baseline).as_posix()) not in files:
            found.append(f"{path}: is gone")
            continue
        old, new = json.loads(file.read_bytes()), json.loads(files[path])
        found += [f"{path}: {line}" for line in breaks(old, new, sublet_writes=path in _WRITTEN_BY_SUBLET)]
    return found


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def main(directory: Path) -> None:
    """Record the current schemas in DIRECTORY, unless they would break the ones that are there."""
    files = schema_files()
    if broken := breaking_changes(directory, files):
        raise click.ClickException(
            "\n".join(["These changes would break older events or policies:", *broken])
        )
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        # On one line, so that nobody mistakes this copy for the schema to read or edit.
        (directory / path).write_text(json.dumps(json.loads(text)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
