"""Plain data to YAML that `reader` reads back the same."""

import os
from collections.abc import Mapping
from datetime import date, time, timedelta
from typing import Any

import yaml

from cosimgym_env.errors import CosimError
from cosimgym_env.scenario.reader import plain_scalar


def to_yaml(data: Any) -> str:
    """Times, durations, paths, arrays, classes and functions are written as a scenario file spells them."""
    return yaml.dump(
        _plain(data), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}:{value.__qualname__}"
    raise CosimError(
        f"a {type(value).__name__} cannot be written as YAML; give numbers, text, lists or mappings"
    )


class _Dumper(yaml.SafeDumper):
    """PyYAML quotes text that YAML 1.1 would misread, such as on. This adds YAML 1.2's cases, such as 5e6."""

    def _text(self, text: str) -> yaml.ScalarNode:
        style = '"' if not text.isprintable() else None if plain_scalar(text) is text else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


_Dumper.add_representer(str, _Dumper._text)
