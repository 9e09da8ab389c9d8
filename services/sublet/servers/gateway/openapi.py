"""The OpenAPI document that the gateway serves. `make schemas` also writes it to schemas/openapi.json."""

from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from sublet.api.gateway import Health, Refusal
from sublet.servers.gateway.refusals import STATUS_OF, UNPROCESSABLE
from sublet.servers.gateway.routes import ROUTES, Endpoint

_SCHEMAS = "#/components/schemas/"
_TOO_MANY_REQUESTS = {
    "description": "The tenant has too many requests in flight. Repeat this one later.",
    "headers": {"Retry-After": {"description": "How many seconds to wait.", "schema": {"type": "integer"}}},
}


class UntitledSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        """A title would only repeat the field's name."""
        return False


def openapi_document() -> dict[str, Any]:
    bodies = [route.model for route in ROUTES if route.method == "POST"]
    models: list[type[BaseModel]] = [Health, Refusal, *bodies, *(_answers_of(route)[0] for route in ROUTES)]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_SCHEMAS + "{model}",
        schema_generator=UntitledSchema,
    )
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    health = {"200": {"description": "The gateway is up, even if the bus is not.", **_content(Health)}}
    paths["/healthz"] = {"get": {"operationId": "health", "security": [], "responses": health}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sublet gateway", "version": "1"},
        "security": [{"serviceAccount": []}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "responses": {
                "Refusal": {"description": _refusals(), **_content(Refusal)},
                "TooManyRequests": {**_TOO_MANY_REQUESTS, **_content(Refusal)},
            },
            "securitySchemes": {"serviceAccount": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Endpoint) -> dict[str, Any]:
    answer, *others = _answers_of(route)
    responses = {
        "200": {"description": "Done.", **_content(answer)},
        **({"204": {"description": "The wait is over."}} if NoneType in others else {}),
        "429": {"$ref": "#/components/responses/TooManyRequests"},
        "default": {"$ref": "#/components/responses/Refusal"},
    }
    request: dict[str, Any] = (
        {"parameters": _parameters(route.model)}
        if route.method == "GET"
        else {"requestBody": {"required": True, **_content(route.model)}}
    )
    return {
        "operationId": route.handle.__name__,
        "summary": route.handle.__doc__,
        **request,
        "responses": responses,
    }


def _answers_of(route: Endpoint) -> tuple[Any, ...]:
    answer = route.handle.__annotations__["return"]
    return get_args(answer) or (answer,)


def _parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    schema = model.model_json_schema(schema_generator=UntitledSchema)
    return [
        {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": field}
        for name, field in schema["properties"].items()
    ]


def _content(model: type[BaseModel]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + model.__name__}}}}


def _refusals() -> str:
    reasons = ", ".join(f"{status} `{reason}`" for reason, status in STATUS_OF.items())
    return f"{reasons}, or {UNPROCESSABLE} for a body that is not valid or a task that no pool can take."
