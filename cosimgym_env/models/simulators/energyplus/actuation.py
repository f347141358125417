"""Holds the actuators at their values, in the process of EnergyPlus.

Most actuators are an override that EnergyPlus obeys until it is reset. A node's setpoint and an air loop's
availability are plain variables instead, which the file's managers write before each HVAC timestep.
"""

import re
from ctypes import c_void_p
from math import isnan
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.models.simulators.energyplus.process import (
    AIR_LOOP,
    NODE,
    NODE_FLOW,
    NODE_TEMPERATURE,
    PLANT_COMPONENT,
    Drive,
    Job,
    MixedAir,
    Names,
    Pretreat,
    temperature_setpoint,
)

#: EnergyPlus takes a switch's positive value as a load for heating, at which all that cools stands still.
_STANDS_STILL = re.compile(f"{PLANT_COMPONENT}(?!BOILER|GENERATOR|.*HEATING)")


class Actuation:
    """The actuators of a job, once EnergyPlus is set up. Each is known by its names in capitals."""

    def __init__(self, api: Any, state: c_void_p, job: Job) -> None:
        self._exchange, self._state, self._job = api.exchange, state, job
        self._library = api.api  # the C functions; their Python wrappers take longer than they do
        self._handles: dict[Names, int] = {}
        self._variables: dict[tuple[str, str], int] = {}
        self._driven: dict[Names, float] = {}
        #: What each node's setpoint was before it was driven. It may have no manager that renews it.
        self._before: dict[Names, float] = {}
        for drive in job.actuators:
            self._handle(drive.names)  # which also tells EnergyPlus that a node has its setpoint

    def set(self, values: list[float]) -> None:
        """One value for each actuator, where NaN leaves it to its default or to the file."""
        for drive, value in zip(self._job.actuators, values, strict=True):
            wanted = drive.default if isnan(value) else value
            if wanted is not None and not (wanted > 0 and _STANDS_STILL.match(drive.names[0])):
                self._drive(drive, wanted)
            elif drive.names in self._driven:
                self._release(drive)

    def after_managers(self) -> None:
        """Write what the managers have overwritten, and the setpoints that they derive from that."""
        for names, value in self._driven.items():
            if names[0] in (NODE, AIR_LOOP):
                self._write(names, value)
        changed = set(self._driven)
        for manager in self._job.managers:
            if (reference := temperature_setpoint(manager.reference)) in changed:
                setpoint = self._derive(manager, self._read(reference))
                for names in map(temperature_setpoint, manager.nodes):
                    if names not in self._driven:
                        self._write(names, setpoint)
                        changed.add(names)

    def has_plant_component(self) -> bool:
        return any(names[0].startswith(PLANT_COMPONENT) for names in self._driven)

    def in_iteration(self) -> None:
        """The first iteration of each HVAC timestep resets the overrides of plant components."""
        for names, value in self._driven.items():
            if names[0].startswith(PLANT_COMPONENT):
                self._write(names, value)

    def check(self) -> None:
        """At the end of a timestep."""
        for names, value in self._driven.items():
            if (found := self._read(names)) != value:
                raise CosimError(
                    f"the actuator {', '.join(names)} was set to {value:g}, but the building has changed it "
                    f"to {found:g}. One of its components or plugins controls it, so use another actuator."
                )

    def _drive(self, drive: Drive, value: float) -> None:
        if drive.names[0] == NODE and drive.names not in self._driven:
            self._before[drive.names] = self._read(drive.names)
        self._write(drive.names, value)
        self._driven[drive.names] = value = self._read(drive.names)  # some are rounded to whole numbers
        if drive.schedules:
            self._write(drive.schedules.is_driven, 1.0)
            self._write(drive.schedules.value, value)

    def _release(self, drive: Drive) -> None:
        del self._driven[drive.names]
        if drive.names in self._before:
            self._write(drive.names, self._before.pop(drive.names))
        self._library.resetActuator(self._state, self._handle(drive.names))
        if drive.schedules:
            self._write(drive.schedules.is_driven, 0.0)

    def _derive(self, manager: MixedAir | Pretreat, reference: float) -> float:
        """As in the Engineering Reference, "Setpoint Managers". No calling point lies between two of them."""
        if isinstance(manager, MixedAir):
            outlet, inlet = (self._node(NODE_TEMPERATURE, n) for n in (manager.fan_outlet, manager.fan_inlet))
            return reference - (outlet - inlet)
        outdoor, mixed = (self._node(NODE_FLOW, node) for node in (manager.outdoor_air, manager.mixed_air))
        if outdoor <= 0 or mixed <= 0:
            return reference
        returned = self._node(NODE_TEMPERATURE, manager.return_air)
        return min(max(returned + (reference - returned) / (outdoor / mixed), manager.low), manager.high)

    def _node(self, variable: str, node: str) -> float:
        if (variable, node) not in self._variables:
            found = self._exchange.get_variable_handle(self._state, variable, node)
            self._variables[variable, node] = checked(found, variable, node)
        return self._library.getVariableValue(self._state, self._variables[variable, node])

    def _read(self, names: Names) -> float:
        return self._library.getActuatorValue(self._state, self._handle(names))

    def _write(self, names: Names, value: float) -> None:
        self._library.setActuatorValue(self._state, self._handle(names), value)

    def _handle(self, names: Names) -> int:
        if names not in self._handles:
            self._handles[names] = checked(self._exchange.get_actuator_handle(self._state, *names), *names)
        return self._handles[names]


def checked(handle: int, *names: str) -> int:
    if handle < 0:
        raise CosimError(f"EnergyPlus lists {', '.join(names)}, but its API gives no access to it")
    return handle
