"""The schemas that have been promised: `python -m schemas.generate.baseline DIR` adds today's to them."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from schemas.generate.compatibility import breaks
from schemas.generate.json_schemas import schema_files
from sublet.api.events import FROM_SUBLET

_WRITTEN_BY_SUBLET = {f"events/{event.name}.v1.json" for event in FROM_SUBLET}


def broken_promises(baseline: Path, files: Mapping[str, str]) -> list[str]:
    """How these schemas, given as text by their paths, break those in the baseline."""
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
    """Promise the models as they are now, unless that breaks a promise in DIRECTORY."""
    files = schema_files()
    if broken := broken_promises(directory, files):
        raise click.ClickException(
            "\n".join(["These changes would break older events or policies:", *broken])
        )
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        # On one line, so that nobody takes it for the schema to read or edit.
        (directory / path).write_text(json.dumps(json.loads(text)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
