"""The entries of `inputs` and `outputs`, and the port that each becomes."""

import re
from cmath import isinf, isnan
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from math import nan
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from cosimgym_env.errors import CosimError, ParameterError, suggest
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.base import ValueType
from cosimgym_env.model_api.quantities import Finite
from cosimgym_env.models.simulators.flows import is_flow
from cosimgym_env.models.simulators.gridlabd.process import Process
from cosimgym_env.models.simulators.gridlabd.simulator import Address, Value

# By GridLAB-D's numbers for the types of properties.
_TYPES: dict[int, ValueType] = {1: "double", 2: "complex", 15: "boolean", 19: "double", 20: "double"}
_TYPES |= dict.fromkeys((5, 6, 7, 8), "integer")
_TYPES |= dict.fromkeys((3, 4, 9, 10, 11, 12, 13, 16), "string")
_WRITABLE = 0x02
_PARTS = ("real", "imag", "mag", "ang", "arg")
# GridLAB-D's units that pint does not read, or reads as something else.
_UNITS = {"sf": "ft^2", "cf": "ft^3", "gpm": "(gal/min)", "cfm": "(ft^3/min)", "fps": "(ft/s)", "unit": "1"}
_UNITS |= {f"{prefix}VA{r}": f"{prefix}var" for prefix in ("", "k", "M") for r in "rR"}
_UNITS |= {f"{prefix}Var": f"{prefix}var" for prefix in ("", "k", "M")}
_UNITS |= {"VAh": "(VA*h)", "VARh": "(var*h)", "kVAh": "(kVA*h)", "ach": "(1/h)", "ratio": "1", "R": "degR"}
_UNITS |= {"sy": "yd^2", "cy": "yd^3", "gps": "(gal/s)", "gph": "(gal/h)", "fpm": "(ft/min)", "mps": "(m/s)"}
_UNITS |= {"ton": "refrigeration_ton", "tonh": "(refrigeration_ton*h)"}
# Those that its classes declare wrongly, for a heating capacity and for a tank's conductance.
_MISSTATED = {"Btu*h": "Btu/h", "Btu*h/degF": "Btu/h/degF"}


@dataclass(frozen=True)
class Binding:
    """A port, and the properties that it stands for: one, or one for each entry of a vector."""

    port: Port
    addresses: list[Address]
    is_writable: bool
    keywords: list[str] | None
    is_mean: bool = False

    def to_properties(self, name: str, value: Any) -> dict[Address, Value]:
        """The properties that a value sets. NaN sets none."""
        if self.port.type == "string":
            return {self.addresses[0]: str(value)}
        if np.ndim(value) and len(value) != len(self.addresses):
            raise CosimError(f"{name} got {len(value)} values for {len(self.addresses)} objects")
        values = np.broadcast_to(value, len(self.addresses)).tolist()
        if any(map(isinf, values)):
            raise CosimError(f"{name} got {value}, which is not finite")
        return {
            address: self._to_property(name, each, address[2])
            for address, each in zip(self.addresses, values, strict=True)
            if not isnan(each)
        }

    def _to_property(self, name: str, value: Any, reader: str) -> Any:
        if self.keywords:
            if not 0 <= round(value) < len(self.keywords):
                raise CosimError(
                    f"{name} got {value}, but its values count from 0 to {len(self.keywords) - 1}"
                )
            return self.keywords[round(value)]
        if reader == "integer":
            return round(value)
        return {"boolean": bool, "complex": complex}.get(reader, float)(value)

    def to_port(self, name: str, values: list[Any]) -> Any:
        if self.keywords:
            if unknown := sorted(set(values) - set(self.keywords)):
                raise CosimError(f"{name} is {unknown[0]}, which is not among its values; add it")
            values = [self.keywords.index(each) for each in values]
        return np.array(values, float) if self.port.type == "vector" else values[0]


class Input(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A property of one object, or as a vector of several. `values` numbers the keywords of a property."""

    object: str | Annotated[list[str], Field(min_length=1)]
    property: str
    low: Finite | None = None
    high: Finite | None = None
    values: Annotated[list[str], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}); swap them")
        if self.values and (self.low, self.high) != (None, None):
            raise ValueError("`values` sets the bounds; remove low and high")
        return self

    def bind(self, place: str, process: Process, objects: list[str]) -> Binding:
        found = self._find(place, process, objects)
        if not found.is_writable:
            raise ParameterError(f"{place}.property", f"GridLAB-D does not let '{self.property}' be set")
        return found

    def _find(self, place: str, process: Process, objects: list[str]) -> Binding:
        name, _, part = self.property.rpartition(".")
        if part not in _PARTS or not name:
            name, part = self.property, ""
        described = self._describe(place, process, objects, name)
        info = described[0][1]
        if any((each["type"], each["unit"]) != (info["type"], info["unit"]) for _, each in described):
            raise ParameterError(
                f"{place}.object", f"the type or units of '{name}' differ among these objects"
            )
        kind = _TYPES.get(info["type"])
        if kind is None:
            raise ParameterError(
                f"{place}.property", f"'{name}' is not a number or text. Of an end use, try '{name}.power'"
            )
        if part and kind != "complex":
            raise ParameterError(f"{place}.property", f"'{name}' is not complex; remove '.{part}'")
        port = self._port(place, "double" if part else kind, _units(info["unit"], part), len(described))
        addresses = [(each, name, part or kind) for each, _ in described]
        is_writable = bool(info["access"] & _WRITABLE) and part in ("", "real", "imag")
        return Binding(port, addresses, is_writable, self.values)

    def _describe(
        self, place: str, process: Process, objects: list[str], name: str
    ) -> list[tuple[str, dict[str, Any]]]:
        """Each picked object, with what GridLAB-D says of its property."""
        described = []
        for choice in self.object if isinstance(self.object, list) else [self.object]:
            matches = [each for each in objects if fnmatchcase(each, choice.replace("[", "[[]"))]
            if not matches:
                raise ParameterError(
                    f"{place}.object", f"the file has no object '{choice}'. {suggest(choice, objects)}"
                )
            having = process.call("describe", matches, name)
            if not having:
                offered = process.call("properties", matches[0])
                raise ParameterError(
                    f"{place}.property", f"'{choice}' has no property '{name}'. {suggest(name, offered)}"
                )
            described += having.items()
        return described

    def _port(self, place: str, kind: ValueType, units: str | None, size: int) -> Port:
        low, high = self.low, self.high
        if self.values:
            if kind != "string":
                raise ParameterError(f"{place}.values", f"'{self.property}' has no keywords; remove this key")
            kind, low, high = "integer", 0, len(self.values) - 1
        elif kind == "boolean":
            low, high = 0, 1
        is_vector = isinstance(self.object, list) or "*" in self.object or "?" in self.object
        if kind in ("string", "complex") and (is_vector or (low, high) != (None, None)):
            fix = "list its keywords as `values`" if kind == "string" else "add .real, .imag or .mag to it"
            raise ParameterError(
                place, f"a vector and bounds need real numbers, but '{self.property}' is none; {fix}"
            )
        description = f"{self.property} of {self.object}"
        if is_vector:
            return Port(units, low, high, [nan] * size, type="vector", size=size, description=description)
        return Port(units, low, high, nan if kind == "double" else None, type=kind, description=description)


class Output(Input, frozen=True):
    """With `mean`, the default for a power or a flow, an output is the mean over the step."""

    mean: bool | None = None

    def bind(self, place: str, process: Process, objects: list[str]) -> Binding:
        found = self._find(place, process, objects)
        is_continuous = found.addresses[0][2] in ("double", "complex", *_PARTS)
        if self.mean and not is_continuous:
            raise ParameterError(
                f"{place}.mean", f"'{self.property}' is not a continuous number; remove this key"
            )
        is_mean = is_continuous and is_flow(found.port.units) if self.mean is None else self.mean
        return replace(found, port=replace(found.port, is_state=False), is_mean=True) if is_mean else found


def _units(units: str, part: str) -> str | None:
    if part in ("ang", "arg"):
        return "deg" if part == "ang" else "rad"
    if part in ("real", "imag"):
        units = re.sub(r"VA$", "W" if part == "real" else "var", units)
    if units in ("", "unit"):
        return None
    above, slash, below = _MISSTATED.get(units, units).partition("/")
    units = above + slash + below.replace("*", "/")  # its classes write Btu/h*sf for Btu/(h*sf)
    return re.sub(r"[A-Za-z]+", lambda word: _UNITS.get(word[0], word[0]), units)
