"""The numbers that a calibration looks for. The search sees each as a position from 0 to 1 in its range."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import floor, isfinite, log, log10
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.federates.parameters import is_number, read_value, typical
from cosimgym_env.scenario.load import written_at


@dataclass(frozen=True)
class Range:
    """`start` is the best guess before any fit."""

    low: float
    high: float
    start: float | None = None
    is_logarithmic: bool = False

    @property
    def start_position(self) -> float:
        if self.start is None or not self.low <= self.start <= self.high:
            return 0.5
        if self.is_logarithmic:
            return log(self.start / self.low) / log(self.high / self.low)
        return (self.start - self.low) / (self.high - self.low)

    @property
    def widest_margin(self) -> float:
        """A value is determined if it is known within a quarter of the range, and within a factor of 2."""
        return min(0.25, log(2) / log(self.high / self.low)) if self.is_logarithmic else 0.25

    def at(self, position: float) -> float:
        position = min(max(float(position), 0.0), 1.0)
        if self.is_logarithmic:
            return float(self.low * (self.high / self.low) ** position)
        return self.low + position * (self.high - self.low)

    def rounded_at(self, position: float) -> float:
        value, width = self.at(position), self.high - self.low
        digits = 5 - floor(log10(min(abs(value) or width, width)))
        return float(min(max(round(value, digits), self.low), self.high))


@dataclass(frozen=True)
class Parameter:
    """A dotted key of the scenario or, if its instances differ, one instance's value of it."""

    key: str
    instance: int | None
    range: Range

    @property
    def name(self) -> str:
        return self.key if self.instance is None else f"{self.key}.per_instance.{self.instance}"


def parameters_of(compiled: CompiledScenario, bounds: Mapping[str, Sequence[float]]) -> list[Parameter]:
    found = []
    for key, pair in bounds.items():
        is_pair = (
            hasattr(pair, "__len__") and len(pair) == 2 and all(is_number(x) and isfinite(x) for x in pair)
        )
        if not is_pair or pair[0] >= pair[1]:
            raise CosimError(f"{key}: its bounds are {pair!r}. Give two finite numbers, the lower one first.")
        low, high = map(float, pair)
        starts = _written(compiled, key)
        for instance, start in enumerate(starts):
            own = Range(low, high, start if is_number(start) else None, low > 0 and high > 3 * low)
            found.append(Parameter(key, instance if len(starts) > 1 else None, own))
    return found


def as_overrides(parameters: Sequence[Parameter], values: Sequence[float]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for each, value in zip(parameters, values, strict=True):
        if each.instance is None:
            overrides[each.key] = value
        else:
            overrides.setdefault(each.key, {"per_instance": []})["per_instance"].append(value)
    return overrides


def _written(compiled: CompiledScenario, key: str) -> list[Any]:
    """The scenario's value, or the model's default. One for each instance, if they differ."""
    names = [
        name
        for name in compiled.loaded.scenario.federate_configs
        if key.startswith(f"federate_configs.{name}.")
    ]
    if not names:
        raise CosimError(
            f"{key} is no key of a federate. Write it as in federate_configs.NAME.parameters.heat_loss, "
            f"where NAME is one of {', '.join(compiled.loaded.scenario.federate_configs)}."
        )
    name = max(names, key=len)
    count, written = compiled.plan.federates[name].n_instances, written_at(compiled.loaded.data, key)
    if written is None:
        field = key.removeprefix(f"federate_configs.{name}.parameters.")
        return [getattr(compiled.models.get(name), field, None)]
    value = read_value(written, count)
    if value.kind == "plain":
        return [value.given]
    if value.kind == "per_instance":
        return list(value.given)
    return [typical(value) if value.fits_an_array else None] * count
