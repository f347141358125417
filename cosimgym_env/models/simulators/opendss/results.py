"""Voltages, loading and powers of a solved circuit."""

from typing import TYPE_CHECKING

import numpy as np

from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Values
from cosimgym_env.models.simulators.grid import VOLTAGE, Selection, result_ports
from cosimgym_env.models.simulators.opendss.elements import select

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect

_PHASES = ("1", "2", "3")  # higher nodes are neutrals
_SUPPLIED = 0.1  # in pu; a node that is cut off keeps a small voltage, which its neighbours induce


class Results:
    """The outputs of the power flow."""

    def __init__(self, dss: "OpenDSSDirect", buses: Selection) -> None:
        self._dss = dss
        bus_names = dss.Circuit.AllBusNames()
        _check_base_voltages(dss, bus_names)
        nodes = [name.rsplit(".", 1) for name in dss.Circuit.AllNodeNames()]
        self._phases = np.flatnonzero([node in _PHASES for _, node in nodes])
        nodes_of: dict[str, dict[str, int]] = {}
        for position, (bus, node) in enumerate(nodes):
            nodes_of.setdefault(bus, {})[node] = position
        self._averaged: dict[str, list[int]] = {}
        for bus in (bus_names[n] for n in select("bus", bus_names, buses, "buses")):
            own = nodes_of[bus]
            phases = [own[node] for node in _PHASES if node in own]
            self._averaged[f"voltage.{bus}"] = phases or list(own.values())
            self._averaged |= {f"voltage.{bus}.{node}": [own[node]] for node in sorted(own)}
        names = dss.PDElements.AllNames() if dss.PDElements.Count() else []
        kinds = [name.split(".")[0].lower() for name in names]
        self._lines = np.flatnonzero([kind == "line" for kind in kinds])
        self._transformers = np.flatnonzero([kind in ("transformer", "autotrans") for kind in kinds])
        self.ports = result_ports(len(nodes), len(self._lines)) | dict.fromkeys(self._averaged, VOLTAGE)

    def read(self) -> Values:
        circuit = self._dss.Circuit
        by_node = circuit.AllBusMagPu()
        voltage = np.array(by_node)
        phases = voltage[self._phases]
        highest = float(phases.max())
        loading = np.array(self._dss.PDElements.AllPctNorm())
        lines = loading[self._lines]
        active, reactive = circuit.TotalPower()
        return {
            "converged": True,
            "voltage": voltage,
            "voltage_min": float(phases.min(where=phases > _SUPPLIED, initial=highest)),
            "voltage_max": highest,
            "line_loading": lines,
            "line_loading_max": float(lines.max(initial=0)),
            "trafo_loading_max": float(loading[self._transformers].max(initial=0)),
            "losses": circuit.Losses()[0] / 1e3,
            "P": -active,
            "Q": -reactive,
        } | {name: sum(by_node[n] for n in nodes) / len(nodes) for name, nodes in self._averaged.items()}

    def of_failure(self) -> Values:
        zeros = {name: 0.0 if port.size is None else np.zeros(port.size) for name, port in self.ports.items()}
        return zeros | {"converged": False}


def _check_base_voltages(dss: "OpenDSSDirect", buses: list[str]) -> None:
    """Without a base, OpenDSS gives volts where it is asked for pu."""
    for index, bus in enumerate(buses):
        dss.Circuit.SetActiveBusi(index)
        if dss.Bus.kVBase() <= 0:
            raise ParameterError(
                "path",
                f"bus '{bus}' has no base voltage. End the script with 'Set VoltageBases=[...]', "
                "which lists the line-to-line voltages in kV, and then 'CalcVoltageBases'",
            )
