"""A foreign program's ports: from the types and units that it declares in HELICS to the scenario's, and back.

HELICS itself converts any type to any other without an error: a complex number or a vector to its norm, text
to a placeholder, and 2.7 to 2. So each value is checked here.
"""

import math
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError, ScenarioError, StartupSyncError
from cosimgym_env.federation.helics_api import Declaration, HelicsFederate
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.helics_types import NO_UNITS, NUMBERS, TYPES
from cosimgym_env.plan import units
from cosimgym_env.plan.data import Plan
from cosimgym_env.runners.values import PLACEHOLDER, InputValue

_UNCONVERTED = 1.0, 0.0


class ForeignOutput:
    """A value that the program publishes."""

    def __init__(self, helics_federate: HelicsFederate, plan: Plan, name: str, key: str, topic: str) -> None:
        self.topic, self._name, self._key = topic, name, key
        self._port = plan.federates[name].outputs[key]
        self._where = f"federate_configs.{name}.publishes, '{key}': the program publishes '{topic}'"
        self._linked_units = [
            reader.inputs[input_].units
            for reader in plan.federates.values()
            for input_, links in reader.links.items()
            if any((link.source, link.port) == (name, key) for link in links)
        ]
        self.subscription = helics_federate.subscribe(topic)
        self._declared_type: str | None = None
        self._scale, self._offset = _UNCONVERTED

    def connect(self) -> None:
        """In initializing mode, when the program has registered its publications."""
        if not self.subscription.is_connected():
            raise StartupSyncError(
                f"Federate '{self._name}' has no publication '{self.topic}'. "
                f"Under `publishes`, give '{self._key}' the `topic` that the program registers "
                "before it starts."
            )
        declared = self.subscription.declaration()
        self._declared_type = TYPES.get(declared.type.lower())
        if self._declared_type == "complex" and self._port.is_number:
            raise ScenarioError(f"{self._where} as a complex number. Set `type: complex`.")
        if self._port.type not in ("boolean", "string"):
            self._scale, self._offset = _conversion(
                self._where, declared, self._port.units, self._linked_units
            )

    def receive(self) -> InputValue:
        kind = self._port.type
        if kind == "string" or (kind == "boolean" and self._declared_type in (*NUMBERS, "string")):
            return self.subscription.receive_typed(kind)
        numbers = self._receive_numbers()
        if kind == "vector":
            return numbers * self._scale + self._offset
        if kind == "complex" and len(numbers) in (1, 2):
            return complex(*numbers) * self._scale + self._offset
        if len(numbers) != 1:
            raise ScenarioError(
                f"{self._where} as {len(numbers)} numbers, where `type` is {kind}. "
                "Set `type: vector`, or `type: complex` for a complex number."
            )
        value = numbers.item() * self._scale + self._offset
        if kind == "integer" and not is_whole(value):
            raise ScenarioError(f"{self._where} as {value}, where `type` is integer. Set `type: double`.")
        return _cast(kind, value)

    def _receive_numbers(self) -> FloatArray:
        if self._declared_type == "string" and self._port.is_number:  # helics_player's default type
            try:
                return np.array([float(self.subscription.receive_typed("string"))])
            except ValueError:
                raise self._text_error() from None
        numbers = self.subscription.receive_typed("vector")
        if self._declared_type not in NUMBERS and (numbers == PLACEHOLDER).any():
            raise self._text_error()
        return numbers

    def _text_error(self) -> ScenarioError:
        return ScenarioError(
            f"{self._where} as the text {self.subscription.receive_typed('string')!r}, "
            f"where `type` is {self._port.type}. Set `type: string`, or the type that this text stands for."
        )


class ForeignInput:
    """A value that the program subscribes to."""

    def __init__(self, helics_federate: HelicsFederate, plan: Plan, name: str, key: str, topic: str) -> None:
        self.topic, self._name, self._key = topic, name, key
        federate = plan.federates[name]
        self._port = federate.inputs[key]
        self._where = f"federate_configs.{name}.subscribes, '{key}': the program reads '{topic}'"
        self._linked_units = [
            plan.federates[link.source].outputs[link.port].units for link in federate.links.get(key, ())
        ]
        # It has no units, or HELICS would convert doubles a second time.
        self._publication = helics_federate.publish(topic, self._port.type)
        self._needs_whole_numbers = self._port.type == "integer"
        self._scale, self._offset = _UNCONVERTED

    def connect(self, subscribers: list[Declaration]) -> None:
        """In initializing mode, when the program has registered its subscriptions."""
        if not subscribers:
            raise StartupSyncError(
                f"Federate '{self._name}' does not subscribe to '{self.topic}'. Under `subscribes`, give "
                f"'{self._key}' the `topic` that the program subscribes to before it starts, or remove it."
            )
        kind = self._port.type
        for declared in subscribers:
            declared_type = TYPES.get(declared.type.lower())
            if declared_type in NUMBERS and not self._port.is_number:
                raise ScenarioError(
                    f"{self._where} as one number, where `type` is {kind}. Set `type: {declared_type}`."
                )
            self._needs_whole_numbers |= declared_type in ("integer", "boolean")
        if kind in ("boolean", "string"):
            return
        # One that declares no units, such as a recorder, takes whatever is sent.
        with_units = [each for each in subscribers if each.units not in NO_UNITS]
        conversions = {
            _conversion(self._where, each, self._port.units, self._linked_units) for each in with_units
        }
        if len(conversions) > 1:
            found = " and in ".join(sorted({each.units for each in with_units}))
            raise ScenarioError(f"{self._where} both in {found}. Give each of the two its own topic.")
        self._scale, self._offset = conversions.pop() if conversions else _UNCONVERTED

    def send(self, value: Any) -> None:
        kind = self._port.type
        value = _cast(kind, value)
        if (self._scale, self._offset) != _UNCONVERTED:
            value = (np.asarray(value) - self._offset) / self._scale
        if self._needs_whole_numbers:
            if not is_whole(value):
                raise ScenarioError(
                    f"{self._where} as a whole number, which {value} is not. Set `type: integer` to round, "
                    "with the program's own `units`; or `type: double` if the program reads a double."
                )
            value = round(float(value))
        self._publication.send_typed(kind, _cast(kind, value))


def _conversion(
    where: str, declared: Declaration, port_units: str | None, linked_units: list[str | None]
) -> tuple[float, float]:
    """From the program's units to the port's. `linked_units` are those at the other ends of its links."""
    if declared.units in NO_UNITS:
        return _UNCONVERTED
    if port_units is None:
        for other in linked_units:
            if _converts(declared.units, other):
                raise ScenarioError(
                    f"{where} in {declared.units}, and it is linked to a port in {other}. "
                    f"Set `units: {declared.units}`, so that it is converted."
                )
        return _UNCONVERTED
    try:
        return units.conversion(declared.units, port_units)
    except CosimError as error:
        raise ScenarioError(
            f"{where} in '{declared.units}', where `units` is '{port_units}': {error}. "
            "Correct either of them, or remove `units` to pass the numbers on as they are."
        ) from None


def _converts(source: str, target: str | None) -> bool:
    """Whether both are known units of one quantity, and differ."""
    try:
        return units.conversion(source, target) != _UNCONVERTED
    except CosimError:
        return False


def is_whole(value: float) -> bool:
    return math.isfinite(value) and math.isclose(value, round(float(value)), rel_tol=1e-12, abs_tol=1e-9)


def _cast(kind: str, value: Any) -> Any:
    if kind == "integer":
        return round(float(value))
    if kind == "boolean":
        return bool(value)
    return float(value) if kind == "double" else value
