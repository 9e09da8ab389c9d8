"""Generates the project's published descriptions from its pydantic models. It is not part of the wheel.

`make schemas` runs `__main__`, which writes what `json_schemas`, `crds`, `asyncapi` and `reference` produce,
and the OpenAPI document that the gateway serves. `make baseline` runs `baseline`, which records the schemas
that later versions must stay compatible with, as judged by `compatibility`.
"""
