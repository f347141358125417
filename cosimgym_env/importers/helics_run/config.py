"""What a federate's HELICS config says about its name, its timing and its interfaces.

HELICS reads JSON and TOML files. Keys that are also options of its command line may be spelt as core_type,
coreType or coretype. Any other key counts only in the spellings that HELICS 3.6.1 looks for, as it does here.
"""

import json
import re
import tomllib
from collections.abc import Iterator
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
#: A file with one of these keys is a config.
_MARKS = {"publications", "subscriptions", "inputs", "endpoints", "filters", "translators", "interfaces"}
_MARKS |= {"coretype", "period", "timedelta"}
_TIMES = {
    "period": ["period", "timeperiod", "time_period"],
    "time_delta": ["time_delta", "timedelta", "timeDelta", "delta"],
    "offset": ["offset", "timeoffset", "time_offset"],
    "input_delay": ["input_delay", "inputdelay", "inputDelay", "timeinputdelay", "time_input_delay"],
    "output_delay": ["output_delay", "outputdelay", "outputDelay", "timeoutputdelay", "time_output_delay"],
}
#: `core` holds a type, or else the core's name.
_CORE_TYPE = re.compile("zmq|0mq|zeromq|tcp|udp|ipc|interproc|inproc|test|mpi|http|web", re.IGNORECASE)
#: Keys for logs, descriptions and checks.
_HARMLESS = re.compile(
    "(int)?(console|file)?log|dumplog|forcelogging|profil|info$|tags$|global$|corename$|terminateonerror|slow"
    "|uninterruptible|(connection)?(required|optional)|strict|ignoretimemismatch|granttimeout|debugging"
)


def read(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        return json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text))
    except (OSError, ValueError) as error:
        raise CosimError(f"{path} cannot be read: {error}") from None


class Section:
    """A mapping of such a file. It remembers the keys that were asked for. `where` names it in messages."""

    def __init__(self, data: object, where: str) -> None:
        if not isinstance(data, dict):
            raise CosimError(f"{where}: expected keys and values in braces, but got {data!r}")
        self.where, self.data = where, data
        self._asked: set[str] = set()
        self._parts: list[Section] = []

    def get(self, *keys: str) -> Any:
        """The value of the first of these keys that is there."""
        self._asked.update(keys)
        return next((self.data[key] for key in keys if key in self.data), None)

    def spellings(self, *keys: str) -> list[str]:
        """These keys, and how they are written here if case and underscores do not count."""
        return [*(written for key in keys for written in self.data if plain(written) == key), *keys]

    def text(self, *keys: str) -> str:
        value = self.get(*keys)
        if isinstance(value, dict | list):
            raise CosimError(f"{self.where}: `{keys[0]}` must be text, but is {value!r}")
        return "" if value is None else str(value)

    def names(self, *keys: str) -> list[str]:
        """What all these keys list. Each has a singular too, and may hold one name in place of a list."""
        values = [self.get(each) for key in keys for each in (key, key[:-1])]
        return [
            str(name) for value in values for name in (value if isinstance(value, list) else [value]) if name
        ]

    def section(self, key: str) -> "Section | None":
        """None unless that key holds a mapping."""
        if not isinstance(self.data.get(key), dict):
            return None
        self._parts.append(Section(self.get(key), f"{self.where}, {key}"))
        return self._parts[-1]

    def entries(self, key: str) -> list["Section"]:
        value = self.get(key) or []
        if not isinstance(value, list):
            raise CosimError(f"{self.where}: `{key}` must be a list, but is {value!r}")
        found = [Section(each, f"{self.where}, {key}[{index}]") for index, each in enumerate(value)]
        self._parts += found
        return found

    def unread(self) -> Iterator[tuple[str, str | None]]:
        """Each key that is set but was not asked for, also in its parts, with the key that may be meant."""
        for key, value in self.data.items():
            if key not in self._asked and value not in (False, "", None, [], {}):
                yield key, min((each for each in self._asked if plain(each) == plain(key)), default=None)
        for part in self._parts:
            yield from part.unread()


def plain(key: str) -> str:
    return key.lower().replace("_", "")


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
    time_delta: float
    offset: float
    input_delay: float
    output_delay: float
    is_realtime: bool
    core_type: str
    #: The options of its core, in the form of a command line.
    core_options: str
    publications: list[ValueInterface]
    inputs: list[ValueInterface]
    endpoints: list[Endpoint]
    #: Such as "the filter 'delay'".
    filters_and_translators: list[str]
    #: The keys that none of the above holds, and that may change a result.
    other_keys: list[str]
    #: The keys that HELICS ignores as they are written, each with the spelling that it reads.
    misspelt: dict[str, str]


def to_config(data: object, path: Path, default_name: str) -> Config | None:
    """None if what that file holds is not a federate's config."""
    if not isinstance(data, dict):
        return None
    levels = [Section(data, str(path))]
    while inner := levels[-1].section("helics"):
        levels.append(inner)
    if not any(plain(key) in _MARKS for level in levels for key in level.data):
        return None

    def option(*keys: str) -> str:
        """One that HELICS reads as it does its command line."""
        return next(filter(None, [level.text(*level.spellings(*keys)) for level in reversed(levels)]), "")

    def seconds(key: str) -> float:
        return next(filter(None, [_seconds(level, _TIMES[key]) for level in reversed(levels)]), 0.0)

    name, separator = option("name") or default_name, option("separator") or "/"
    publications, inputs, endpoints, connectors = [], [], [], []
    are_global = False
    for level in levels:
        if (stated := level.get("defaultglobal")) is not None:
            are_global = stated
        lists = level.section("interfaces") or level

        def global_name(entry: Section, default: bool = are_global) -> str:
            own, is_global = entry.text("key", "name"), entry.get("global")
            return own if (default if is_global is None else is_global) or not own else name + separator + own

        for each in lists.entries("publications"):
            publications.append(_value(each, global_name(each), _targets(each, "destination", "inputs")))
        for each in lists.entries("inputs"):
            inputs.append(_value(each, global_name(each), _targets(each, "source", "publications")))
        for each in lists.entries("subscriptions"):
            topics = [each.text("key", "name"), *_targets(each, "source", "publications")]
            inputs.append(_value(each, "", list(filter(None, topics))))
        for each in lists.entries("endpoints"):
            default = each.text("destination", "target")
            destinations = [*filter(None, [default]), *_linked(each, "destination", "endpoints")]
            sources = _linked(each, "source", "endpoints")
            endpoints.append(Endpoint(global_name(each), each.text("type"), destinations, sources))
        for kind in ("filters", "translators"):
            for each in lists.entries(kind):
                connectors.append(f"the {kind[:-1]} '{each.text('name', 'key')}'")
                each.get(*each.data)
    core_options = [each for level in reversed(levels) for each in _core_options(level)]
    named_core = "".join(level.text("core") for level in levels if isinstance(level.data.get("core"), str))
    is_realtime = any(
        level.get(*level.spellings("realtime")) or "realtime" in plain(str(level.data.get("flags", "")))
        for level in levels
    )
    return Config(
        path,
        name,
        period=seconds("period"),
        time_delta=seconds("time_delta"),
        offset=seconds("offset"),
        input_delay=seconds("input_delay"),
        output_delay=seconds("output_delay"),
        is_realtime=is_realtime,
        core_type=option("coretype") or (named_core if _CORE_TYPE.match(named_core) else ""),
        core_options=" ".join(core_options),
        publications=[each for each in publications if each.name],
        inputs=inputs,
        endpoints=[each for each in endpoints if each.name],
        filters_and_translators=connectors,
        other_keys=sorted(
            {key for key, meant in levels[0].unread() if not (meant or _HARMLESS.match(plain(key)))}
        ),
        misspelt={key: meant for key, meant in levels[0].unread() if meant},
    )


def _value(entry: Section, name: str, targets: list[str]) -> ValueInterface:
    return ValueInterface(name, entry.text("type"), entry.text("units", "unit"), targets)


def _targets(entry: Section, side: str, kind: str) -> list[str]:
    return entry.names("targets") + _linked(entry, side, kind)


def _linked(entry: Section, side: str, kind: str) -> list[str]:
    """What stands under keys such as source_targets, sourcetargets and sourceTargets."""
    ends = [form for each in (kind, "targets") for form in (f"_{each}", each, each.title())]
    return entry.names(*(side + end for end in ends))


def _core_options(level: Section) -> Iterator[str]:
    """Of two options that say the same, the first holds."""
    if broker := level.section("broker"):
        for option, keys in {
            "broker": ("host", "name"),
            "brokerport": ("port",),
            "brokerkey": ("key",),
        }.items():
            if value := broker.text(*keys):
                yield f"--{option}={value}"
    for section in filter(None, (level, level.section("core"))):
        for option in ("broker", "brokeraddress", "brokerport", "brokerkey", "brokername", "localport"):
            if not (option == "broker" and broker) and (value := section.text(*section.spellings(option))):
                yield f"--{option}={value}"
        if section.get(*section.spellings("encrypted")):
            yield "--encrypted=true"
    if port := level.text(*level.spellings("port")):
        has_broker_port = level.text(*level.spellings("brokerport")) or (broker and broker.text("port"))
        yield f"--{'localport' if has_broker_port else 'brokerport'}={port}"
    yield level.text(*level.spellings("coreinitstring"))


def _seconds(section: Section, keys: list[str]) -> float:
    value: Any = section.get(*keys) or 0
    if isinstance(value, dict):
        value = f"{value.get('value')} {value.get('units', value.get('unit', ''))}"
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\.?\s*([a-z]*)\s*", str(value).lower())
    if not found or found[2] not in _TIME_UNITS:
        raise CosimError(
            f'{section.where}: `{keys[0]}` is {value!r}; write seconds, or such as "500 ms" or "5 min"'
        )
    return round(float(found[1]) * _TIME_UNITS[found[2]], 9)
