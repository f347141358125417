"""A program's entry in the scenario, and the ports that stand for its HELICS interfaces."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from math import ceil
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.config import Config, Endpoint, ValueInterface
from cosimgym_env.model_api.helics_types import NO_UNITS, TYPES
from cosimgym_env.model_api.unit_parser import parse

#: What an output is taken to be until the program first publishes it.
_DEFAULTS = {"double": 0, "integer": 0, "boolean": False, "string": "", "complex": 0, "vector": []}


@dataclass
class Entry:
    """`name` is the one in the scenario."""

    name: str
    configs: list[Config]
    note: Callable[[str], None]
    publishes: list[dict[str, Any]] = field(default_factory=list)
    subscribes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def publications(self) -> list[ValueInterface]:
        return [each for config in self.configs for each in config.publications]

    @property
    def inputs(self) -> list[ValueInterface]:
        return [each for config in self.configs for each in config.inputs]

    @property
    def endpoints(self) -> list[Endpoint]:
        return [each for config in self.configs for each in config.endpoints]

    @property
    def period(self) -> float | None:
        return min((each.period for each in self.configs if each.period), default=None)

    @property
    def least_step(self) -> float:
        """HELICS grants the first multiple of the period that is at least `time_delta` later."""
        steps = [
            ceil(round(each.time_delta / each.period, 9) or 1) * each.period
            if each.period
            else each.time_delta
            for each in self.configs
        ]
        return min(steps, default=0.0)

    def add_output(self, label: str, keys: dict[str, Any]) -> dict[str, Any]:
        """`label` is a HELICS name, from which the port gets its key."""
        port = {"key": self._unused_key(label), **keys}
        port["default"] = [0] * port["size"] if "size" in port else _DEFAULTS[port["type"]]
        if self.inputs or self.endpoints or not self.configs:  # it reads at a grant, and then publishes
            port["published_at"] = "end"
        self.publishes.append(port)
        return port

    def add_input(self, label: str, keys: dict[str, Any]) -> dict[str, Any]:
        self.subscribes.append({"key": self._unused_key(label), **keys})
        return self.subscribes[-1]

    def topic(self, port: dict[str, Any]) -> str:
        return f"{self.name}.0/{port['key']}"

    def type_and_units(self, interface: ValueInterface) -> dict[str, str]:
        keys = {"type": TYPES.get(interface.type.lower(), "double")}
        if interface.units in NO_UNITS or keys["type"] in ("boolean", "string"):
            return keys
        try:
            parse(interface.units)
        except CosimError:
            self.note(f"The units '{interface.units}' are not known here, so such values are not converted.")
            return keys
        return keys | {"units": interface.units}

    def _unused_key(self, label: str) -> str:
        taken = {port["key"] for port in (*self.publishes, *self.subscribes)}
        short, full = (re.sub(r"\W+", "_", each) for each in (label.partition("/")[2] or label, label))
        if short not in taken or full not in taken:
            return full if short in taken else short
        return next(key for number in count(2) if (key := f"{full}_{number}") not in taken)
