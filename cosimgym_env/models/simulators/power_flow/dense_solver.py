"""Power flows of a small network by the Z-bus method (Gauss), with its whole impedance matrix.

One call of power-grid-model takes longer to set up than this takes to solve, and a loop makes several in
each step. The matrix is that of pandapower's own per-unit buses and branches.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pandapower.pypower import idx_bus

from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.models.simulators.power_flow.branches import Branches
from cosimgym_env.models.simulators.power_flow.elements import Group
from cosimgym_env.models.simulators.power_flow.pandapower_solver import PandapowerSolver
from cosimgym_env.models.simulators.power_flow.solver import (
    PASSIVE_TABLES,
    Phasors,
    Powers,
    Results,
    Unsuitable,
    WithPhasors,
    check_features,
)

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_MOST_NODES = 60  # beyond that, a sparse factorisation is faster for a batch
_TOLERANCE = 1e-9  # pu
_ITERATIONS_TO_A_CHECK, _MOST_CHECKS = 3, 15


class DenseSolver:
    """Powers are in kVA, voltages in pu, and currents in kVA at 1 pu."""

    def __init__(self, net: "pandapowerNet", groups: tuple[Group, ...]) -> None:
        check_features(net, PASSIVE_TABLES)
        net = PandapowerSolver(net, groups).solve_without_groups()
        buses, node_of = net._ppc["bus"], net._pd2ppc_lookups["bus"]
        if len(buses) > _MOST_NODES:
            raise Unsuitable(f"it has more than {_MOST_NODES} buses")
        if buses[:, [idx_bus.CID_P, idx_bus.CID_Q, idx_bus.CZD_P, idx_bus.CZD_Q]].any():
            raise Unsuitable("it has loads that depend on the voltage")
        self._branches, self._bus_nodes = Branches(net), node_of[net.bus.index]
        driven = node_of[[net[each.table]["bus"].iloc[row] for each in groups for row in each.rows]]
        turns = np.tril(driven[:, None] == driven, -1).sum(axis=1)
        #: Nodes, each at most once, and the entries of the powers that are added to them.
        self._driven = [(driven[turns == each], np.flatnonzero(turns == each)) for each in np.unique(turns)]
        self._fixed_powers = 1e3 * (buses[:, idx_bus.PD] + 1j * buses[:, idx_bus.QD])

        shunts = 1e3 * (buses[:, idx_bus.GS] + 1j * buses[:, idx_bus.BS])
        admittances = self._branches.admittances(len(buses)) + np.diag(shunts)
        self._slack = slack = np.flatnonzero(buses[:, idx_bus.BUS_TYPE] == idx_bus.REF)
        free = np.flatnonzero(buses[:, idx_bus.BUS_TYPE] == idx_bus.PQ)
        self._is_supplied = buses[:, idx_bus.BUS_TYPE] != idx_bus.NONE
        impedances = np.zeros_like(admittances)
        impedances[np.ix_(free, free)] = np.linalg.inv(admittances[np.ix_(free, free)])
        given = np.ones(len(buses), complex)  # a node without supply keeps 1 pu until the end
        given[free] = 0.0
        given[slack] = buses[slack, idx_bus.VM] * np.exp(1j * np.radians(buses[slack, idx_bus.VA]))
        self._without_load = given - impedances @ admittances[:, slack] @ given[slack]
        self._impedances, self._into_slack = impedances.T.copy(), admittances[slack].T.copy()

    def solve(self, powers: Powers) -> Results:
        return self.with_phasors(powers).results()

    def with_phasors(self, powers: Powers) -> WithPhasors:
        loads = self._fixed_powers[None].repeat(len(powers), axis=0)
        for nodes_once, entries in self._driven:
            loads[:, nodes_once] += powers[:, entries]
        with np.errstate(all="ignore"):
            nodes, converged = self._iterate(loads)
        nodes *= self._is_supplied
        voltage = abs(nodes).take(self._bus_nodes, axis=1)
        results = partial(self._results, converged, voltage, nodes, loads)
        return WithPhasors(converged, voltage, nodes, self._branches, results)

    def _results(self, converged: Mask, voltage: FloatArray, nodes: Phasors, loads: Powers) -> Results:
        branches = self._branches
        voltages, currents = branches.at_ends(nodes)
        loading = (abs(currents) * branches.percent_per_kva).max(axis=1)
        losses = (voltages * currents.conj()).real.sum(axis=1).take(branches.lossy, axis=1)
        supplied = nodes.take(self._slack, axis=1) * _times(nodes, self._into_slack).conj()
        supplied = np.where(converged, (supplied + loads.take(self._slack, axis=1)).sum(axis=1), 0.0)
        return Results(
            converged,
            voltage,
            line_loading=loading.take(branches.lines, axis=1),
            trafo_loading_max=loading.take(branches.trafos, axis=1).max(axis=1, initial=0),
            losses=losses.sum(axis=1),
            P=supplied.real.copy(),
            Q=supplied.imag.copy(),
        )

    def _iterate(self, loads: Powers) -> tuple[Phasors, Mask]:
        """Each case stops by itself, so that the others do not change its result. One that fails is 0."""
        found, converged = np.zeros(loads.shape, complex), np.zeros(len(loads), bool)
        cases, nodes = np.arange(len(loads)), self._without_load
        for _ in range(_MOST_CHECKS):
            for _ in range(_ITERATIONS_TO_A_CHECK):
                before, nodes = nodes, self._without_load - _times((loads / nodes).conj(), self._impedances)
            is_done = abs(nodes - before).max(axis=1) < _TOLERANCE
            if is_done.any():
                found[cases[is_done]], converged[cases[is_done]] = nodes[is_done], True
                if is_done.all():
                    break
                cases, loads, nodes = cases[~is_done], loads[~is_done], nodes[~is_done]
        return found, converged


def _times(rows: Phasors, matrix: Phasors) -> Phasors:
    """A product for each row. One of the whole would round by the number of rows."""
    return (rows[:, None] @ matrix)[:, 0]
