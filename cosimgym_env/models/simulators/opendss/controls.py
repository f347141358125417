"""Regulator taps and capacitor steps, which follow the script's controls or are inputs."""

from math import isfinite
from typing import TYPE_CHECKING

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port, Values
from cosimgym_env.models.simulators.grid import Selection
from cosimgym_env.models.simulators.opendss.elements import each_enabled, select

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect

#: The ratio of each regulated winding. For each capacitor, whether its switch is open, and its steps.
Positions = tuple[list[float], list[tuple[bool, list[int]]]]


class Controls:
    """All regulators and capacitors of a circuit. Those that are selected become inputs."""

    def __init__(self, dss: "OpenDSSDirect", regulators: Selection, capacitors: Selection) -> None:
        self._dss = dss
        self._regulators = dss.RegControls.AllNames() if dss.RegControls.Count() else []
        self._capacitors = list(each_enabled(dss, "Capacitor"))
        self._windings: list[tuple[str, int]] = []
        self.outputs: dict[str, Port] = {}
        for name in self._regulators:
            self._add_regulator(name)
        for name in self._capacitors:
            dss.Capacitors.Name(name)
            self.outputs[f"steps.{name}"] = Port(
                low=0, high=dss.Capacitors.NumSteps(), type="integer", description="in service"
            )
        self._set_regulators = _picked("regulator", self._regulators, regulators)
        self._set_capacitors = _picked("capacitor", self._capacitors, capacitors)
        present = self.read()
        self.inputs: dict[str, Port] = {}
        for kind, names in (("tap", self._set_regulators), ("steps", self._set_capacitors)):
            for name in names:
                output = self.outputs[f"{kind}.{name}"]
                self.inputs[f"{kind}_set.{name}"] = Port(
                    low=output.low, high=output.high, default=present[f"{kind}.{name}"], type="integer"
                )

    def _add_regulator(self, name: str) -> None:
        dss = self._dss
        dss.RegControls.Name(name)
        transformer, winding = dss.RegControls.Transformer(), dss.RegControls.TapWinding()
        if dss.Circuit.SetActiveElement(f"Transformer.{transformer}") >= 0:
            self._windings.append((transformer, winding))
        else:
            dss.Circuit.SetActiveElement(f"AutoTrans.{transformer}")
        dss.Properties.Value("Wdg", str(winding))
        highest = (int(dss.Properties.Value("NumTaps")) + 1) // 2
        self.outputs[f"tap.{name}"] = Port(
            low=-highest, high=highest, type="integer", description="0 is the middle of the range"
        )

    def connect(self) -> None:
        """In a newly loaded circuit, switch off the controls of what is an input."""
        dss = self._dss
        for name in self._set_regulators:
            dss.RegControls.Name(name)
            dss.CktElement.Enabled(False)
        for _ in each_enabled(dss, "CapControl"):
            if dss.Properties.Value("Capacitor").lower() in self._set_capacitors:
                dss.CktElement.Enabled(False)

    def apply(self, inputs: Values) -> None:
        dss = self._dss
        for name in self._set_regulators:
            dss.RegControls.Name(name)
            dss.RegControls.TapNumber(self._whole(f"tap_set.{name}", inputs))
        for name in self._set_capacitors:
            count = self._whole(f"steps_set.{name}", inputs)
            dss.Capacitors.Name(name)
            self._switch(False, [int(step < count) for step in range(dss.Capacitors.NumSteps())])

    def _whole(self, name: str, inputs: Values) -> int:
        port = self.inputs[name]
        value = inputs.get(name, port.default)
        if not isfinite(value):
            raise CosimError(f"{name} got {value}, but needs a whole number")
        return round(np.clip(value, port.low, port.high))

    def _switch(self, is_open: bool, steps: list[int]) -> None:
        element = self._dss.CktElement
        if element.IsOpen(1, 0) != is_open:
            (element.Open if is_open else element.Close)(1, 0)
        self._dss.Capacitors.States(steps)

    def read(self) -> Values:
        dss, values = self._dss, {}
        for name in self._regulators:
            dss.RegControls.Name(name)
            values[f"tap.{name}"] = dss.RegControls.TapNumber()
        for name in self._capacitors:
            dss.Capacitors.Name(name)
            values[f"steps.{name}"] = 0 if dss.CktElement.IsOpen(1, 0) else sum(dss.Capacitors.States())
        return values

    def get_positions(self) -> Positions:
        dss, ratios, switches = self._dss, [], []
        for transformer, winding in self._windings:
            dss.Transformers.Name(transformer)
            dss.Transformers.Wdg(winding)
            ratios.append(dss.Transformers.Tap())
        for name in self._capacitors:
            dss.Capacitors.Name(name)
            switches.append((dss.CktElement.IsOpen(1, 0), list(dss.Capacitors.States())))
        return ratios, switches

    def set_positions(self, positions: Positions) -> None:
        dss, (ratios, switches) = self._dss, positions
        for control in dss.CapControls:
            control.Reset()  # it would wait for the time at which it last opened, which may now lie ahead
        for (transformer, winding), ratio in zip(self._windings, ratios, strict=True):
            dss.Transformers.Name(transformer)
            dss.Transformers.Wdg(winding)
            dss.Transformers.Tap(ratio)
        for name, (is_open, steps) in zip(self._capacitors, switches, strict=True):
            dss.Capacitors.Name(name)
            self._switch(is_open, steps)


def _picked(kind: str, names: list[str], selection: Selection) -> list[str]:
    return [names[position] for position in select(kind, names, selection, f"{kind}s")]
