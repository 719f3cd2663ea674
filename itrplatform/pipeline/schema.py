"""The JSON Schema of study files, generated from the models that check them."""

from typing import Any

from pydantic import ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from itrplatform.pipeline.study_file import FIELDS
from itrplatform.study.spec import OneOrMore

_AMOUNT = {"type": "number", "minimum": 0}
_AMOUNT_OR_BY_ARM = {"anyOf": [_AMOUNT, {"type": "object", "additionalProperties": _AMOUNT}]}
_BUDGET = {
    "description": "A share of the units, `{count: n}` or `{spend: x}`.",
    "anyOf": [
        _AMOUNT | {"maximum": 1},
        {
            "type": "object",
            "properties": dict.fromkeys(("share", "count"), _AMOUNT_OR_BY_ARM) | {"spend": _AMOUNT},
            "additionalProperties": False,
            "minProperties": 1,
            "maxProperties": 1,
        },
    ],
}
_DATA = {
    "description": "A path relative to this file, or a connector's `name` and options.",
    "anyOf": [{"type": "string"}, {"type": "object", "required": ["name"]}],
}
_COLUMNS = {"type": ["array", "string"], "items": {"type": "string"}}
_SHORT_FORMS = {"gate": {"type": "boolean"}} | dict.fromkeys(("scores", "rules", "baselines"), _COLUMNS)


class _Generator(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        generated = super().function_before_schema(schema)
        if schema["function"]["function"] is OneOrMore.func:
            return {"anyOf": [generated, generated["items"]]}
        return generated

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_file_schema() -> dict[str, Any]:
    fields: dict[str, Any] = {name: (field.annotation, field) for name, field in FIELDS.items()}
    config = ConfigDict(title="itrplatform study file", extra="forbid", arbitrary_types_allowed=True)
    model = create_model("StudyFile", __config__=config, **fields)
    schema = model.model_json_schema(schema_generator=_Generator)
    schema["$defs"]["Budget"] = _BUDGET
    keys = schema["properties"] = {"data": _DATA} | schema["properties"]
    for key, short_form in _SHORT_FORMS.items():
        keys[key] = {"description": keys[key].pop("description"), "anyOf": [keys[key], short_form]}
    return {"$schema": _Generator.schema_dialect} | schema
