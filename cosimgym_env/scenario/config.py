"""The base of every mapping in a scenario."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator, model_validator


def has_boolean_for_number(written: object, validated: object) -> bool:
    """Whether validation has turned a boolean into a number, also inside a list or a mapping."""
    if isinstance(written, dict) and isinstance(validated, dict):
        written, validated = list(written.values()), list(validated.values())
    if isinstance(written, list | tuple) and isinstance(validated, list | tuple):
        return any(map(has_boolean_for_number, written, validated))
    return isinstance(written, bool) and type(validated) in (int, float)


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=(), defer_build=True)
    #: The key whose value may stand for the whole mapping.
    shorthand: ClassVar[str | None] = None

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_boolean_for_number(cls, written: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Pydantic would take `true` for 1."""
        value = validate(written)
        if has_boolean_for_number(written, value):
            raise ValueError(f"expected a number, but got {str(written).lower()}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        if cls.shorthand and isinstance(data, str):
            return {cls.shorthand: data}
        if not isinstance(data, dict):
            return data
        # A key with nothing after it, as when its entries are commented out, keeps its default.
        blank = {key for key in data if data[key] is None and key in cls.model_fields} - {"step_timeout"}
        return {key: value for key, value in data.items() if key not in blank}
