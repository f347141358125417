"""The variables of an FMU: their ports, and their values on the way to and from the FMU."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.base import ValueType
from cosimgym_env.models.simulators.fmu.units import BASE_UNITS, DeclaredUnit, port_units

if TYPE_CHECKING:
    from fmpy.model_description import ModelDescription, ModelVariable, Unit

_UNBOUNDED = 1e30  # exporters write infinity as 1e60, or as the largest float
_KINDS: dict[str, ValueType] = {
    "Real": "double",
    "Float32": "double",
    "Float64": "double",
    "Boolean": "boolean",
    "String": "string",
}
_CASTS: dict[ValueType, Callable[[Any], Any]] = {
    "double": float,
    "integer": round,
    "boolean": bool,
    "string": str.encode,
}


@dataclass(frozen=True)
class Variable:
    """One variable of an FMU. `fmi_type` completes the names of the functions that get and set it.

    `port` has the FMU's own name for the unit, which `linkable_port` replaces where that is needed.
    """

    name: str
    reference: int
    fmi_type: str
    causality: str
    settable: bool
    tunable: bool
    varies: bool
    port: Port
    unit: DeclaredUnit | None

    def linkable_port(self) -> Port:
        """The port, with units that convert as the FMU defines them."""
        return replace(self.port, units=port_units(self.unit)) if self.unit else self.port

    @property
    def is_real(self) -> bool:
        return _kind(self.fmi_type) == "double"

    @property
    def from_fmi(self) -> Callable[[Any], Any]:
        """Turns one element that the FMU gave into a Python value."""
        return _decode_text if self.fmi_type == "String" else _CASTS[_kind(self.fmi_type)]

    @cached_property
    def to_fmi(self) -> Callable[[Any], Any]:
        """Makes one element fit the FMI type. It refuses a number that C would wrap around."""
        cast = _CASTS[_kind(self.fmi_type)]
        if (limits := _limits(self.fmi_type)) is None:
            return cast
        low, high = limits

        def checked(value: Any) -> Any:
            if math.isfinite(value) and low <= (element := cast(value)) <= high:
                return element
            raise CosimError(
                f"'{self.name}' has the type {self.fmi_type}, which holds {low} to {high}, but got {value}"
            )

        return checked

    def encode(self, value: Any) -> list[Any]:
        """The value as the FMU takes it: a list with one entry for each element."""
        elements = [value] if self.port.size is None else np.ravel(value).tolist()
        if self.port.size not in (None, len(elements)):
            raise CosimError(f"'{self.name}' has {self.port.size} elements, but got {len(elements)}")
        return list(map(self.to_fmi, elements))

    def decode(self, elements: Iterator[Any]) -> Any:
        """The port's value, taken from the front of what the FMU gave."""
        if self.port.size is not None:
            return np.fromiter(elements, float, self.port.size)
        return self.from_fmi(next(elements))

    def check_start(self, value: Any) -> None:
        """Refuse what cannot be this variable's start value."""
        if not self.settable:
            raise CosimError(
                f"the FMU does not let '{self.name}' ({self.causality}) be set. "
                "Set a parameter that it depends on, or export the FMU with another value."
            )
        kind, low, high = _kind(self.fmi_type), self.port.low, self.port.high
        if self.port.size is None and np.ndim(value):
            raise CosimError(f"'{self.name}' takes one {kind} value, not a list")
        for each in np.ravel(value).tolist():
            if not _is_of_kind(each, kind):
                raise CosimError(f"'{self.name}' takes {kind} values, not {each!r}")
            if (low is not None and each < low) or (high is not None and each > high):
                limit = f"at least {low:g}" if low is not None and each < low else f"at most {high:g}"
                units = f" {self.port.units}" if self.port.units else ""
                raise CosimError(f"'{self.name}' must be {limit}{units}, not {each:g}")
        self.encode(value)


def read_variables(declared: "ModelDescription", fmi: int) -> dict[str, Variable]:
    """The variables of FMPy's model description that can be ports."""
    definitions = {unit.name: unit.baseUnit for unit in declared.unitDefinitions}
    return {
        each.name: _variable(each, fmi, definitions) for each in declared.modelVariables if _has_port(each)
    }


def _has_port(declared: "ModelVariable") -> bool:
    return declared.type not in ("Binary", "Clock") and not (declared.type == "String" and declared.shape)


def _variable(declared: "ModelVariable", fmi: int, definitions: Mapping[str, "Unit"]) -> Variable:
    has_start = declared.initial in ("exact", "approx") and declared.variability != "constant"
    enumeration_type = "Integer" if fmi == 2 else "Int64"
    return Variable(
        name=declared.name,
        reference=declared.valueReference,
        fmi_type=enumeration_type if declared.type == "Enumeration" else declared.type,
        causality=declared.causality,
        # A structural parameter would change the sizes of ports that are already planned.
        settable=declared.causality == "input" or (has_start and declared.causality != "structuralParameter"),
        tunable=declared.causality == "parameter" and declared.variability == "tunable",
        varies=declared.variability not in ("constant", "fixed", "tunable"),
        port=_port(declared),
        unit=_unit(declared, definitions),
    )


def _attribute(declared: "ModelVariable", name: str) -> Any:
    """An attribute of a variable, or else of its declared type."""
    own = getattr(declared, name)
    return getattr(declared.declaredType, name, None) if own in (None, "") else own


def _unit(declared: "ModelVariable", definitions: Mapping[str, "Unit"]) -> DeclaredUnit | None:
    if not (name := _attribute(declared, "unit")):
        return None
    is_difference = bool(_attribute(declared, "relativeQuantity"))
    if (base := definitions.get(name)) is None:
        return DeclaredUnit(name, is_difference)
    exponents = tuple(getattr(base, each) for each in BASE_UNITS)
    return DeclaredUnit(name, is_difference, exponents, base.factor, base.offset)


def _port(declared: "ModelVariable") -> Port:
    kind = _kind(declared.type)
    low, high = _bound(_attribute(declared, "min")), _bound(_attribute(declared, "max"))
    if choices := [float(item.value) for item in getattr(declared.declaredType, "items", ())]:
        low = min(choices) if low is None else low
        high = max(choices) if high is None else high
    if kind == "boolean":
        low, high = 0, 1
    size = math.prod(declared.shape) if declared.shape else None
    return Port(
        units=_attribute(declared, "unit") or None,
        low=low,
        high=high,
        default=_start(declared.start, kind, size),
        type=kind if size is None else "vector",
        size=size,
        description=declared.description or "",
    )


def _kind(fmi_type: str) -> ValueType:
    return _KINDS.get(fmi_type, "integer")


def _limits(fmi_type: str) -> tuple[float, float] | None:
    """The range of an FMI type that holds less than Python's own."""
    if fmi_type == "Float32":
        largest = float(np.finfo(np.float32).max)
        return -largest, largest
    if _kind(fmi_type) != "integer":
        return None
    limits = np.iinfo("int32" if fmi_type == "Integer" else fmi_type.lower())
    return limits.min, limits.max


def _decode_text(element: bytes | None) -> str:
    return (element or b"").decode(errors="replace")


def _is_of_kind(value: Any, kind: ValueType) -> bool:
    if kind == "string" or isinstance(value, str):
        return kind == "string" and isinstance(value, str)
    if kind == "boolean":
        return value in (0, 1)
    return math.isfinite(value) and (kind == "double" or value == round(value))


def _bound(text: str | None) -> float | None:
    return float(text) if text and abs(float(text)) < _UNBOUNDED else None


def _start(text: str | None, kind: ValueType, size: int | None) -> Any:
    if text is None or kind == "string":
        return text
    numbers = [float(word.lower() in ("true", "1") if kind == "boolean" else word) for word in text.split()]
    if size is not None:
        return numbers * size if len(numbers) == 1 else numbers
    return _CASTS[kind](numbers[0])
