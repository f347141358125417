"""The short form as a JSON Schema, with which editors complete and check scenario files."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from cosimgym_env.model_api.durations import DURATION, to_seconds
from cosimgym_env.scenario import quantities, schema

_NULL = {"type": "null"}
_TEXT = {"type": "string"}
_WORDS = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}
_DURATION = {"type": "string", "pattern": f"^{DURATION.pattern}$", "examples": ["15min", "1h"]}
# No "type": some YAML parsers make a date of a time without quotes, and others leave it text.
_TIME = {
    "pattern": r"^\d{4}-\d\d-\d\d([Tt _]\d\d:\d\d(:\d\d([.,]\d+)?)?([Zz]|[-+]\d\d:?\d\d)?)?$",
    "not": {"type": ["number", "boolean", "array", "object", "null"]},
    "examples": ["2024-01-31", "2024-01-31T06:00:00"],
}
#: What each function that prepares a value takes. Pydantic knows only what it gives.
_TAKEN: dict[Any, JsonSchemaValue] = {
    quantities.WrittenTime.func: _TIME,
    get_args(quantities.Ticks)[-1].func: {"anyOf": [{"type": "number", "minimum": 0}, _DURATION]},
    get_args(quantities.Units)[-1].func: {"anyOf": [_TEXT, {"const": 1}]},
    get_args(schema.Words)[-1].func: _WORDS,
    schema.SubscriptionConfig.model_fields["targets"].metadata[-1].func: {
        "anyOf": [_WORDS, {"type": "object", "additionalProperties": _WORDS}]
    },
}


def json_schema(models: Mapping[str, Iterable[str] | None]) -> JsonSchemaValue:
    """`models` has each catalog name with its parameters, or with None where they are unknown."""
    whole = schema.Scenario.model_json_schema(schema_generator=_Generator)
    federate = whole["$defs"]["FederateConfig"]
    own = {"type": "string", "pattern": ":", "description": "file.py:Class or module:Class"}
    federate["properties"]["model"] = {"anyOf": [{"enum": list(models)}, own, _NULL]}
    federate["allOf"] = [
        {
            "if": {"properties": {"model": {"const": name}}, "required": ["model"]},
            "then": {
                "properties": {
                    "parameters": {"properties": {key: {} for key in keys}, "additionalProperties": False}
                }
            },
        }
        for name, keys in models.items()
        if keys is not None
    ]
    return {"$schema": _Generator.schema_dialect, **whole, "title": "CosimGym scenario"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        function = schema["function"]["function"]
        if function is to_seconds:
            return {"anyOf": [super().function_before_schema(schema), dict(_DURATION)]}
        return dict(_TAKEN[function]) if function in _TAKEN else super().function_before_schema(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        text = super().str_schema(schema)
        return text | {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else text

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        config = super().model_schema(schema)
        properties = config.get("properties", {})
        for key in properties.keys() - config.get("required", ()):
            # A key with nothing after it keeps its default.
            if _NULL not in properties[key].get("anyOf", ()):
                default = {
                    word: properties[key].pop(word) for word in ("default",) if word in properties[key]
                }
                properties[key] = {"anyOf": [properties[key], dict(_NULL)], **default}
        return (
            config | {"type": ["object", "string"]} if getattr(schema["cls"], "shorthand", None) else config
        )
