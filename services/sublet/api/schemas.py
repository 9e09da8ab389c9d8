"""The JSON Schemas in `schemas/`, generated from the models: `python -m sublet.api.schemas DIR`."""

import json
from pathlib import Path
from typing import Any, get_args

import click
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from sublet.api.envelope import type_of
from sublet.api.events import EVENTS
from sublet.api.policy import Policy

_GENERATED_FOLDERS = ("events", "policy")
KINDS: tuple[type[BaseModel], ...] = tuple(
    get_args(each.annotation)[0] for each in Policy.model_fields.values()
)


class Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        """A title would only repeat the field's name."""
        return False


def schema_files() -> dict[str, str]:
    """The text of every generated file, by its path below `schemas/`."""
    schemas = {f"events/{name}.v1.json": _schema(event, type_of(event)) for name, event in EVENTS.items()}
    schemas |= {f"policy/{kind.__name__.lower()}.json": _schema(kind, kind.__name__) for kind in KINDS}
    return {path: json.dumps(schema, indent=2) + "\n" for path, schema in schemas.items()}


def _schema(model: type[BaseModel], title: str) -> dict[str, Any]:
    body = model.model_json_schema(schema_generator=Untitled)
    return {"$schema": Untitled.schema_dialect, "title": title} | body | {"title": title}


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def main(directory: Path) -> None:
    """Write the schemas of all events and policy objects below DIRECTORY, and remove outdated ones."""
    for folder in _GENERATED_FOLDERS:
        (directory / folder).mkdir(parents=True, exist_ok=True)
        for outdated in (directory / folder).glob("*.json"):
            outdated.unlink()
    for path, text in schema_files().items():
        (directory / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
