"""What a federate's HELICS config says about its name, its timing and its interfaces.

HELICS reads JSON and TOML files, whose keys may be spelt as core_type, coreType or coretype.
"""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SECONDS = {
    1e-9: "ns",
    1e-6: "us",
    1e-3: "ms",
    1: "s sec second seconds",
    60: "min minute minutes",
    3600: "h hr hour hours",
    86400: "day days",
}
_TIME_UNITS = {"": 1.0} | {name: seconds for seconds, names in _SECONDS.items() for name in names.split()}
_INTERFACES = ("publications", "subscriptions", "inputs", "endpoints", "filters", "translators")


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


@dataclass(frozen=True)
class ValueInterface:
    """A publication, whose targets are inputs, or an input, whose targets are publications."""

    name: str
    type: str
    units: str
    targets: list[str]


@dataclass(frozen=True)
class Endpoint:
    name: str
    type: str
    destinations: list[str]
    sources: list[str]


@dataclass(frozen=True)
class Config:
    """Names of interfaces are global ones, and times are seconds, with 0 for none."""

    path: Path
    name: str
    period: float
    offset: float
    core_type: str
    #: The options of its core, in the form of a command line.
    core_options: str
    publications: list[ValueInterface]
    inputs: list[ValueInterface]
    endpoints: list[Endpoint]
    #: Such as "the filter 'delay'".
    filters_and_translators: list[str]


def to_config(data: object, path: Path, default_name: str) -> Config | None:
    """None if what that file holds is not a federate's config."""
    if not isinstance(data, dict):
        return None
    top = Section(data, str(path))
    for key in ("helics", "interfaces"):  # sections that HELICS reads as if their keys were at the top
        if key in top.data:
            top.data |= Section(top.data[key], f"{path}, {key}").data
    if not top.data.keys() & {*_INTERFACES, "coretype", "period", "timedelta"}:
        return None
    name = top.text("name") or default_name

    def global_name(entry: Section) -> str:
        is_global = entry.data.get("global", top.get("defaultglobal"))
        own = entry.text("key", "name")
        return own if is_global or not own else f"{name}{top.text('separator') or '/'}{own}"

    def value(entry: Section, own: str, targets: list[str]) -> ValueInterface:
        return ValueInterface(own, entry.text("type"), entry.text("units", "unit"), targets)

    def sources(entry: Section) -> list[str]:
        return entry.names("targets", "sourcetargets", "sourcepublications")

    publications = [
        value(each, global_name(each), each.names("targets", "destinationtargets", "destinationinputs"))
        for each in top.entries("publications")
    ]
    inputs = [value(each, global_name(each), sources(each)) for each in top.entries("inputs")]
    inputs += [
        value(each, "", [topic for topic in (each.text("key", "name"), *sources(each)) if topic])
        for each in top.entries("subscriptions")
    ]
    endpoints = [
        Endpoint(
            global_name(each),
            each.text("type"),
            each.names("destinations", "targets", "destinationtargets", "destinationendpoints"),
            each.names("sourcetargets", "sourceendpoints"),
        )
        for each in top.entries("endpoints")
    ]
    options = [
        f"--{key}={top.text(key)}" for key in ("broker", "brokeraddress", "brokerport") if top.text(key)
    ]
    return Config(
        path,
        name,
        period=_seconds(top, "period"),
        offset=_seconds(top, "offset"),
        core_type=top.text("coretype").lower(),
        core_options=" ".join([top.text("coreinitstring", "coreinit"), *options]),
        publications=[each for each in publications if each.name],
        inputs=inputs,
        endpoints=[each for each in endpoints if each.name],
        filters_and_translators=[
            f"the {kind[:-1]} '{each.text('name', 'key')}'"
            for kind in ("filters", "translators")
            for each in top.entries(kind)
        ],
    )


def _seconds(section: Section, key: str) -> float:
    value: Any = section.get(key) or 0
    if isinstance(value, dict):
        value = f"{value.get('value')} {value.get('units', value.get('unit', ''))}"
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\.?\s*([a-z]*)\s*", str(value).lower())
    if not found or found[2] not in _TIME_UNITS:
        raise CosimError(
            f'{section.where}: `{key}` is {value!r}; write seconds, or such as "500 ms" or "5 min"'
        )
    return round(float(found[1]) * _TIME_UNITS[found[2]], 9)
