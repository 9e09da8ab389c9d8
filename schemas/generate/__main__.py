"""Writes every generated file of the repository."""

import json
from pathlib import Path

import click

from schemas.generate.asyncapi import document
from schemas.generate.crds import crd_files
from schemas.generate.json_schemas import schema_files
from schemas.generate.reference import reference_files
from sublet.servers.gateway.openapi import openapi_document

_WHOLLY_GENERATED = ("schemas/events/*.json", "schemas/policy/*.json", "k8s/chart/crds/*.yaml")


@click.command()
@click.argument("root", type=click.Path(file_okay=False, path_type=Path), default=".")
def main(root: Path) -> None:
    """Write the schemas, CRDs and reference pages below the repository's ROOT, and remove outdated ones."""
    documents = {"openapi.json": openapi_document(), "asyncapi.json": document()}
    folders = {
        "schemas": schema_files()
        | {name: json.dumps(api, indent=2) + "\n" for name, api in documents.items()},
        "k8s/chart/crds": crd_files(),
        "docs/reference": reference_files(),
    }
    for outdated in [path for pattern in _WHOLLY_GENERATED for path in root.glob(pattern)]:
        outdated.unlink()
    for folder, files in folders.items():
        for name, text in files.items():
            (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
