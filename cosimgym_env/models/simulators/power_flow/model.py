"""The model `pandapower`: its parameters and ports."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Clock, Episode, Setting, Values
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.models.simulators.grid import (
    NOT_CONVERGED,
    VOLTAGE,
    Flows,
    Grid,
    Selection,
    group_ports,
    group_voltage,
    input_columns,
    result_parts,
    result_ports,
)
from cosimgym_env.models.simulators.power_flow.choice import SolverName, shared_solver
from cosimgym_env.models.simulators.power_flow.elements import (
    Group,
    Table,
    labels,
    pick_group,
    select,
)
from cosimgym_env.models.simulators.power_flow.network import load_network, refuse_text_for_numbers
from cosimgym_env.models.simulators.power_flow.solver import Powers, RememberingSolver
from cosimgym_env.models.simulators.sensitivities import WITH_LOSSES

logger = logging.getLogger("cosimgym_env")


@dataclass
class PowerFlow(Grid):
    """A pandapower network: powers in; voltages, loading and losses out of a balanced AC power flow.

    The network is a JSON file (`path`) or one of pandapower's own (`network`). Each of `groups` picks
    elements of one table, and becomes the inputs `<group>.P` and `<group>.Q` and the output
    `<group>.voltage`. Each of `buses` gets an output `voltage.<bus>`. It has no state: a step's outputs
    depend on that step's inputs alone.
    """

    path: Path | None = None
    network: str | None = None
    groups: dict[str, dict[Table, Selection]] = field(default_factory=dict)
    buses: Selection = field(default_factory=list)
    solver: SolverName = "auto"

    vectorised = True
    only_computes = True
    batches_vectors = True
    states = ()

    def prepare(self, setting: Setting) -> None:
        network = load_network(self.network, self.path)
        net = network.net
        self._groups = tuple(pick_group(net, name, choice) for name, choice in self.groups.items())
        names = labels(net.bus)
        self._bus_rows: dict[str, Any] = {
            f"voltage.{names[row]}": row for row in select(net, "bus", self.buses, "buses")
        }
        try:
            self._solver = RememberingSolver(shared_solver(network, self._groups, self.solver))
        except (TypeError, ValueError, IndexError):
            refuse_text_for_numbers(network)
            raise
        self._warnings: set[str] = set()
        self.inputs = {}
        self.outputs = result_ports(len(net.bus), len(net.line)) | dict.fromkeys(self._bus_rows, VOLTAGE)
        for group in self._groups:
            size = None if group.is_single else len(group.rows)
            self.inputs |= group_ports(group.name, size, holds_voltage=group.table == "gen")
            self.outputs[f"{group.name}.voltage"] = group_voltage(size)
            rows = net.bus.index.get_indexer(net[group.table]["bus"].iloc[list(group.rows)])
            self._bus_rows[f"{group.name}.voltage"] = rows if size else rows.item()
        self._columns = input_columns(self.inputs)

    def reset(self, episode: Episode) -> Values:
        return self._solve({name: episode.init_state.get(name, 0.0) for name in self.inputs})

    def step(self, inputs: Values, clock: Clock) -> Values:
        outputs = self._solve(inputs)
        if "converged" not in self._warnings and not np.all(outputs["converged"]):
            self._warnings.add("converged")
            logger.warning(NOT_CONVERGED, _first_failure(clock, outputs["converged"]))
        return outputs

    def get_state(self) -> None:
        return None

    def set_state(self, state: None) -> None:
        pass

    def flows(
        self, inputs: FloatArray, local: FloatArray, holds_controls: bool = False, only: Collection[str] = ()
    ) -> Flows:
        powers = self._powers({key: inputs[:, None, columns] for key, columns in self._columns.items()})
        converged, voltage, nodes, branches, results = self._solver.with_phasors(powers[:, 0])
        wanted, none = only or self.outputs, np.zeros((len(inputs), 0), complex)
        lines = branches.loadings(nodes, branches.lines) if "line_loading_max" in wanted else none
        trafos = branches.loadings(nodes, branches.trafos)
        if branches.rates_trafos_by_power:
            trafos *= (results().trafo_loading_max / abs(trafos).max(axis=1, initial=1e-12))[:, None]
        others = {name: voltage[:, row] for name, row in self._bus_rows.items() if not np.ndim(row)}
        voltages = currents = none
        if WITH_LOSSES.keys() & wanted:
            others |= {key: each for key, each in results()._asdict().items() if key in WITH_LOSSES}
            voltages, currents = (each.reshape(len(inputs), -1) for each in branches.at_ends(nodes))
        numbers = np.tile(np.arange(currents.shape[1] // 2), 2)
        return Flows(converged, result_parts(voltage, lines, trafos, others), voltages, currents, numbers)

    def _powers(self, inputs: Values) -> Powers:
        """With the inputs' axes of copies and instances, if any, and then one for all groups' elements."""
        parts = [(_power(inputs, group, "P"), _power(inputs, group, "Q")) for group in self._groups]
        shape = np.broadcast_shapes(*(each.shape[:-1] for pair in parts for each in pair))
        powers, first = np.empty((*shape, sum(len(group.rows) for group in self._groups)), complex), 0
        for active, reactive in parts:
            own = powers[..., first : first + active.shape[-1]]
            own.real, own.imag, first = active, reactive, first + active.shape[-1]
        return powers

    def _solve(self, inputs: Values) -> Values:
        """Outputs have the inputs' axes of copies and instances, if any."""
        powers = self._powers(inputs)
        shape = powers.shape[:-1]
        results = self._solver.solve(powers.reshape(prod(shape), powers.shape[-1]))
        voltage = results.voltage
        highest = voltage.max(axis=1)
        outputs = results._asdict() | {
            "voltage_min": np.where(voltage > 0, voltage, highest[:, None]).min(axis=1) * results.converged,
            "voltage_max": highest,
            "line_loading_max": results.line_loading.max(axis=1, initial=0),
            **{name: voltage[:, row] for name, row in self._bus_rows.items()},
        }
        if shape:
            return {name: _one_item_a_case(values).reshape(shape) for name, values in outputs.items()}
        return {name: values.item() if values.ndim == 1 else values[0] for name, values in outputs.items()}


def _power(inputs: Values, group: Group, quantity: str) -> NDArray[np.float64]:
    """An input with the group's elements along its last axis. One number stands for each of them."""
    port, size = f"{group.name}.{quantity}", len(group.rows)
    given = np.asarray(inputs.get(port, 0.0))
    if given.ndim in (0, 2) and given.dtype != object:
        return np.repeat(given[..., None].astype(float), size, axis=-1)
    lengths = {np.size(vector) for vector in given.flat} if given.dtype == object else {given.shape[-1]}
    if lengths != {size}:
        raise CosimError(
            f"{port} got {min(lengths - {size})} values for {size} elements of the {group.table} table. "
            "Make the group as large as the federate that feeds it."
        )
    return np.array(given.tolist(), float) if given.dtype == object else given


def _one_item_a_case(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 1 else np.fromiter(values, object, len(values))


def _first_failure(clock: Clock, converged: ArrayLike) -> str:
    times, has_converged = np.broadcast_arrays(clock.now, converged)
    return str(times.flat[has_converged.argmin()])
