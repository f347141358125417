"""Reads HELICS's JSON and TOML files, whose keys may be spelt as core_type, coreType or coretype."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def read(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        return json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text))
    except (OSError, ValueError) as error:
        raise CosimError(f"{path} cannot be read: {error}") from None


class Section:
    """A mapping of such a file. `where` names it in messages."""

    def __init__(self, data: object, where: str) -> None:
        if not isinstance(data, dict):
            raise CosimError(f"{where}: expected keys and values in braces, but got {data!r}")
        self.where = where
        self.data = {key.lower().replace("_", ""): value for key, value in data.items()}

    def get(self, *keys: str) -> Any:
        """The value of the first of these keys that is there."""
        return next((self.data[key] for key in keys if key in self.data), None)

    def text(self, *keys: str) -> str:
        value = self.get(*keys)
        if isinstance(value, dict | list):
            raise CosimError(f"{self.where}: `{keys[0]}` must be text, but is {value!r}")
        return "" if value is None else str(value)

    def names(self, *keys: str) -> list[str]:
        """What all these keys list. Each has a singular too, and may hold one name in place of a list."""
        values = [self.data[each] for key in keys for each in (key, key[:-1]) if each in self.data]
        return [
            str(name) for value in values for name in (value if isinstance(value, list) else [value]) if name
        ]

    def entries(self, key: str) -> list["Section"]:
        value = self.data.get(key, [])
        if not isinstance(value, list):
            raise CosimError(f"{self.where}: `{key}` must be a list, but is {value!r}")
        return [Section(each, f"{self.where}, {key}[{index}]") for index, each in enumerate(value)]
