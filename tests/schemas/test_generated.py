import json

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator, Draft202012Validator

from schemas.generate.__main__ import main
from schemas.generate.asyncapi import document
from schemas.generate.crds import crd_files
from schemas.generate.json_schemas import schema_files
from schemas.generate.reference import reference_files
from sublet.adapters.files.policy import read_policy
from sublet.api.envelope import decode, encode
from sublet.api.events import EVENTS
from sublet.cli.doctor.checks.platform import fields_of_crd, required_crd_fields
from tests.repository import ROOT

SCHEMAS = ROOT / "schemas"


def generated_files_in(directory):
    paths = [*directory.glob("events/*"), *directory.glob("policy/*")]
    return {path.relative_to(directory).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def errors(schema_path, instance):
    schema = json.loads(schema_files()[schema_path])
    Draft202012Validator.check_schema(schema)
    return [error.message for error in Draft202012Validator(schema).iter_errors(instance)]


def test_the_schemas_are_up_to_date():
    assert generated_files_in(SCHEMAS) == schema_files(), "Run make schemas."


@pytest.mark.parametrize("name", ["commands.md", "events.md", "policy.md"])
def test_the_generated_reference_pages_are_up_to_date(name):
    page = (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
    assert page == reference_files()[name], "Run make schemas."


def test_the_doctor_requires_exactly_the_fields_of_the_generated_crds():
    crds = map(yaml.safe_load, crd_files().values())
    expected = required_crd_fields()
    # The CRD declares these only to refuse them.
    for kind in ("kafka", "redis", "rabbitmq", "sqs", "postgres", "prometheus"):
        expected["pools.sublet.dev"] |= {f"spec.sources.{kind}.{name}" for name in ("secretRef", "interval")}
    assert {crd["metadata"]["name"]: fields_of_crd(crd) for crd in crds} == expected


def test_the_asyncapi_document_is_up_to_date():
    assert json.loads((SCHEMAS / "asyncapi.json").read_bytes()) == document(), "Run make schemas."


@pytest.mark.parametrize("name", EVENTS)
def test_an_event_as_sublet_writes_it_fits_its_asyncapi_message_and_no_other(name):
    api = document()
    envelope = decode((SCHEMAS / f"examples/{name}.json").read_bytes())
    written = json.loads(encode(envelope._replace(cause="c", traceparent="t", epoch=1)))

    def channels_that_take(event):
        return [
            each
            for each, channel in api["channels"].items()
            if Draft7Validator(api | channel["messages"][each]["payload"]).is_valid(event)
        ]

    assert channels_that_take(written) == [name]
    assert channels_that_take(written | {"data": {}}) == []
    assert (
        written.keys() - {"type", "data"} == api["components"]["schemas"]["CloudEvent"]["properties"].keys()
    )


def test_generating_removes_the_schema_of_an_event_that_is_gone(tmp_path):
    (tmp_path / "schemas/events").mkdir(parents=True)
    (tmp_path / "schemas/events/gone.v1.json").touch()
    assert CliRunner().invoke(main, [str(tmp_path)]).exit_code == 0
    assert generated_files_in(tmp_path / "schemas") == schema_files()


@pytest.mark.parametrize("name", EVENTS)
def test_every_event_has_an_example_that_fits_its_schema_and_its_model(name):
    example = (SCHEMAS / f"examples/{name}.json").read_bytes()
    envelope = decode(example, expected=EVENTS[name])
    data, written = json.loads(example)["data"], json.loads(encode(envelope))["data"]
    assert errors(f"events/{name}.v1.json", data) == []
    assert errors(f"events/{name}.v1.json", written) == []
    assert data.keys() <= written.keys()


def test_the_example_policy_fits_its_schemas_and_its_models():
    path = SCHEMAS / "examples/policy.yaml"
    for each in yaml.safe_load_all(path.read_text()):
        assert errors(f"policy/{each['kind'].lower()}.json", each) == []
    assert read_policy(path).pools


@pytest.mark.parametrize("change", [{"task": ""}, {"requests": {"cpu": -1}}, {"timeout": "soon"}])
def test_a_schema_refuses_what_its_model_refuses(change):
    assert errors("events/task-submitted.v1.json", {"task": "t1", "tenant": "a"} | change)
