"""The base of every mapping in a scenario."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=(), defer_build=True)
    #: The key whose value may stand for the whole block.
    shorthand: ClassVar[str | None] = None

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
