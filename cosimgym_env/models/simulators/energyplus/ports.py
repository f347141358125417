"""The entries of `variables`, `meters` and `actuators`, and the port that each becomes."""

import re
from collections.abc import Iterable
from math import nan
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, model_validator

from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.quantities import Finite
from cosimgym_env.models.simulators.energyplus.contents import Contents
from cosimgym_env.models.simulators.energyplus.process import Drive, Reading, capitals

# EnergyPlus's units that pint does not read, or reads as something else, such as C for coulomb.
_UNITS = {
    "C": "degC",
    "F": "degF",
    "deltaC": "delta_degC",
    "ach": "1/h",
    "hr": "h",
    "lum": "lm",
    "rev": "turn",
}
_NO_UNITS = {"", "fraction", "dimensionless", "on/off", "each", "availability", "unknown", "-", "none"}
_RATE_UNITS = {"W", "W/m2", "kg/s", "kgWater/s", "m3/s", "ach"}
_RATE_NAME = re.compile(r"(?i)\b(rate|run ?time fraction|part load ratio|cycling ratio)\b")


def _check_name(name: str) -> str:
    if not name.strip() or re.search(r"[,;!\n\r]", name):
        raise ValueError("a name in EnergyPlus is not empty, and has no comma, semicolon or exclamation mark")
    return name.strip()


Name = Annotated[str, AfterValidator(_check_name)]


class _Entry(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    low: Finite | None = None
    high: Finite | None = None
    units: str | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}); swap them")
        return self

    def _port(self, place: str, units: str, description: str, default: float | None = None) -> Port:
        known = pint_units(units)
        if known and self.units not in (None, known):
            raise ParameterError(
                f"{place}.units",
                f"EnergyPlus gives this in {known}, and links convert from that; remove this key",
            )
        return Port(known or self.units, self.low, self.high, default, description=description)


class _Output(_Entry, frozen=True):
    name: Name

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, written: Any) -> Any:
        return {"name": written} if isinstance(written, str) else written


class Variable(_Output, frozen=True):
    """An output variable. `key` may be left out where only one object has it."""

    key: Name | None = None

    def resolve(self, place: str, contents: Contents) -> tuple[Port, Reading]:
        names = [each.name for each in contents.variables.values()]
        found = contents.variables[_choose(f"{place}.name", "variable", self.name, names).lower()]
        if self.key is None and len(found.keys) != 1:
            raise ParameterError(place, f"add the key of the object that is meant. {suggest('', found.keys)}")
        key = _choose(f"{place}.key", f"'{found.name}' for the key", self.key or found.keys[0], found.keys)
        if found.is_summed:
            reading = Reading(found.name, key, "sum", found.in_hvac_timesteps)
        elif found.units in _RATE_UNITS or _RATE_NAME.search(found.name):
            reading = Reading(found.name, key, "mean", found.in_hvac_timesteps)
        else:
            reading = Reading(found.name, key, "last", found.in_hvac_timesteps)
        return self._port(place, found.units, f"{found.name} of {key}"), reading


class Meter(_Output, frozen=True):
    """A meter. One of energy gives the step's mean power, and any other the step's total."""

    def resolve(self, place: str, contents: Contents) -> tuple[Port, Reading]:
        names = [each.name for each in contents.meters.values()]
        found = contents.meters[_choose(place, "meter", self.name, names).lower()]
        if found.units == "J":
            return self._port(place, "W", found.name), Reading(found.name, None, "power")
        return self._port(place, found.units, found.name), Reading(found.name, None, "sum")


class Actuator(_Entry, frozen=True):
    """An actuator. While it is not fed or its input is NaN, it has its `default` or is left to the file."""

    component: Name
    control: Name
    key: Name
    default: Finite | None = None

    def resolve(self, place: str, contents: Contents) -> tuple[Port, Drive]:
        offered = contents.actuators
        components = [each[0] for each in offered]
        component = _choose(f"{place}.component", "actuator for the component", self.component, components)
        controls = [each[1] for each in offered if each[0] == component]
        control = _choose(f"{place}.control", f"'{component}' with the control", self.control, controls)
        keys = [each[2] for each in offered if each[:2] == (component, control)]
        key = _choose(f"{place}.key", f"'{component}' with the key", self.key, keys)
        names = component, control, key
        return self._port(place, offered[names], f"{control} of {key}", nan), Drive(
            capitals(names), self.default
        )


def pint_units(units: str) -> str | None:
    """EnergyPlus's units as a port's: W/m2-K is W/m2/K."""
    if units.lower() in _NO_UNITS:
        return None
    units = re.sub(r"\bkg(Water|DryAir)\b", "kg", units)
    above, slash, below = re.sub(r"\w+", lambda word: _UNITS.get(word[0], word[0]), units).partition("/")
    return above.replace("-", "*") + slash + below.replace("-", "/")


def _choose(place: str, what: str, name: str, offered: Iterable[str]) -> str:
    """EnergyPlus's own spelling of a name, whose case does not matter."""
    by_lower_case = {each.lower(): each for each in offered}
    if name.lower() not in by_lower_case:
        raise ParameterError(
            place,
            f"the building has no {what} '{name}'. {suggest(name, by_lower_case.values())} "
            "`cosimgym energyplus FILE` lists what it has.",
        )
    return by_lower_case[name.lower()]
