"""Power flows by power-grid-model, many cases in one call.

It gets the per-unit buses and branches that pandapower builds for its own power flow, not the network's
tables. So both solve the same equations, whatever the transformers, switches and options are.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pandapower.pypower import idx_brch, idx_bus
from power_grid_model import ComponentType, DatasetType, LoadGenType, PowerGridModel, initialize_array
from power_grid_model.errors import PowerGridError

from cosimgym_env.models.simulators.power_flow.branches import Branches
from cosimgym_env.models.simulators.power_flow.elements import Group
from cosimgym_env.models.simulators.power_flow.pandapower_solver import PandapowerSolver
from cosimgym_env.models.simulators.power_flow.solver import (
    PASSIVE_TABLES,
    Powers,
    Results,
    Unsuitable,
    WithPhasors,
    check_features,
)

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_RATED_VOLTAGE = 1e3  # V, of every node: per-unit values hold for any choice
_IDEAL_SOURCE = 1e40  # VA of short-circuit power, since pandapower's external grid has no impedance
_MOST_ITERATIONS = 40  # about twice what a voltage of 0.75 pu needs
_ASYMMETRIES = [idx_brch.BR_R_ASYM, idx_brch.BR_X_ASYM, idx_brch.BR_G_ASYM, idx_brch.BR_B_ASYM]
_OUTPUTS: Any = {
    ComponentType.node: ["u_pu"],
    ComponentType.generic_branch: ["p_from", "p_to", "i_from", "i_to"],
    ComponentType.source: ["p", "q"],
}


class BatchSolver:
    """Each driven element is a load, whose power is the only thing that differs between cases."""

    def __init__(self, net: "pandapowerNet", groups: tuple[Group, ...]) -> None:
        check_features(net, PASSIVE_TABLES)
        net = PandapowerSolver(net, groups).solve_without_groups()
        if net._ppc["branch"][:, _ASYMMETRIES].any():
            raise Unsuitable("it has a branch whose impedance differs between its two ends")
        buses, node_of = net._ppc["bus"], net._pd2ppc_lookups["bus"]
        driven = node_of[[net[group.table]["bus"].iloc[row] for group in groups for row in group.rows]]
        kinds, shares = _load_shares(buses)
        loads = _loads(buses, driven, kinds, shares)
        components = _numbered(loads | _passive_components(net._ppc))
        try:
            self._model = PowerGridModel(components)
        except PowerGridError as error:
            raise Unsuitable(str(error).strip()) from error
        self._driven_shares = shares[:, driven]
        self._driven_ids = components[ComponentType.sym_load]["id"][: self._driven_shares.size]
        self._bus_nodes = node_of[net.bus.index]

        self._branches = Branches(net)
        self._percent_per_ampere = self._branches.percent_per_kva * np.sqrt(3) * _RATED_VOLTAGE / 1e3

    def solve(self, powers: Powers) -> Results:
        return self._calculate(powers, _OUTPUTS)[0]

    def with_phasors(self, powers: Powers) -> WithPhasors:
        results, nodes = self._calculate(powers, _OUTPUTS | {ComponentType.node: ["u_pu", "u_angle"]})
        phasors = nodes["u_pu"] * np.exp(1j * nodes["u_angle"])
        return WithPhasors(results.converged, results.voltage, phasors, self._branches, lambda: results)

    def _calculate(self, powers: Powers, wanted: Any) -> tuple[Results, Any]:
        cases, shares = len(powers), self._driven_shares
        update: Any = {
            "id": np.tile(self._driven_ids, (cases, 1)),
            "p_specified": (1e3 * powers.real[:, None] * shares.real).reshape(cases, -1),
            "q_specified": (1e3 * powers.imag[:, None] * shares.imag).reshape(cases, -1),
        }
        output: Any = self._model.calculate_power_flow(
            calculation_method="iterative_current",  # it factorises the matrix once for all cases
            max_iterations=_MOST_ITERATIONS,
            update_data={ComponentType.sym_load: update},
            output_component_types=wanted,
            continue_on_batch_error=True,
        )
        nodes, branches, sources = (output[component] for component in _OUTPUTS)
        converged = np.isfinite(nodes["u_pu"]).all(axis=1)
        if self._model.batch_error is not None:
            converged[self._model.batch_error.failed_scenarios] = False
        if not converged.all():
            for values in (*nodes.values(), *branches.values(), *sources.values()):
                values[~converged] = 0.0
        at_from, at_to = self._percent_per_ampere
        loading = np.maximum(branches["i_from"] * at_from, branches["i_to"] * at_to)
        losses = (branches["p_from"] + branches["p_to"]).take(self._branches.lossy, axis=1)
        results = Results(
            converged,
            voltage=nodes["u_pu"].take(self._bus_nodes, axis=1),
            line_loading=loading.take(self._branches.lines, axis=1),
            trafo_loading_max=loading.take(self._branches.trafos, axis=1).max(axis=1, initial=0),
            losses=losses.sum(axis=1) / 1e3,
            P=sources["p"].sum(axis=1) / 1e3,
            Q=sources["q"].sum(axis=1) / 1e3,
        )
        return results, nodes


def _load_shares(buses: NDArray[Any]) -> tuple[list[LoadGenType], NDArray[np.complex128]]:
    """The kinds of load in use, and each one's share at each bus: real for P, and imaginary for Q."""
    current = buses[:, idx_bus.CID_P] + 1j * buses[:, idx_bus.CID_Q]
    impedance = buses[:, idx_bus.CZD_P] + 1j * buses[:, idx_bus.CZD_Q]
    shares = {
        LoadGenType.const_power: 1 + 1j - current - impedance,
        LoadGenType.const_current: current,
        LoadGenType.const_impedance: impedance,
    }
    kinds = [kind for kind, share in shares.items() if share.any()]
    return kinds, np.array([shares[kind] for kind in kinds])


def _loads(
    buses: NDArray[Any], driven: NDArray[Any], kinds: list[LoadGenType], shares: NDArray[np.complex128]
) -> dict[ComponentType, Any]:
    """Of each kind, a load for each driven element. After those, the same for each bus's fixed power."""
    fixed = np.flatnonzero(buses[:, [idx_bus.PD, idx_bus.QD]].any(axis=1))
    none = np.zeros(len(kinds) * len(driven))
    return _component(
        ComponentType.sym_load,
        node=np.append(np.tile(driven, len(kinds)), np.tile(fixed, len(kinds))),
        status=1,
        type=np.append(np.repeat(kinds, len(driven)), np.repeat(kinds, len(fixed))),
        p_specified=np.append(none, 1e6 * buses[fixed, idx_bus.PD] * shares[:, fixed].real),
        q_specified=np.append(none, 1e6 * buses[fixed, idx_bus.QD] * shares[:, fixed].imag),
    )


def _passive_components(case: dict[str, Any]) -> dict[ComponentType, Any]:
    buses, branches = case["bus"], case["branch"].real
    ohms = _RATED_VOLTAGE**2 / (1e6 * case["baseMVA"])  # in 1 pu
    slack = np.flatnonzero(buses[:, idx_bus.BUS_TYPE] == idx_bus.REF)
    shunts = np.flatnonzero(buses[:, [idx_bus.GS, idx_bus.BS]].any(axis=1))
    return {
        **_component(ComponentType.node, u_rated=np.full(len(buses), _RATED_VOLTAGE)),
        **_component(
            ComponentType.generic_branch,
            from_node=branches[:, idx_brch.F_BUS],
            to_node=branches[:, idx_brch.T_BUS],
            from_status=case["internal"]["branch_is"],
            to_status=case["internal"]["branch_is"],
            r1=branches[:, idx_brch.BR_R] * ohms,
            x1=branches[:, idx_brch.BR_X] * ohms,
            g1=branches[:, idx_brch.BR_G] / ohms,
            b1=branches[:, idx_brch.BR_B] / ohms,
            k=branches[:, idx_brch.TAP],
            theta=np.radians(branches[:, idx_brch.SHIFT]),
        ),
        **_component(
            ComponentType.shunt,
            node=shunts,
            status=1,
            g1=buses[shunts, idx_bus.GS] / case["baseMVA"] / ohms,
            b1=buses[shunts, idx_bus.BS] / case["baseMVA"] / ohms,
        ),
        **_component(
            ComponentType.source,
            node=slack,
            status=1,
            u_ref=buses[slack, idx_bus.VM],
            u_ref_angle=np.radians(buses[slack, idx_bus.VA]),
            sk=_IDEAL_SOURCE,
        ),
    }


def _component(kind: ComponentType, **columns: Any) -> dict[ComponentType, Any]:
    array = initialize_array(DatasetType.input, kind, np.broadcast(*columns.values()).size)
    for name, values in columns.items():
        array[name] = values
    return {kind: array}


def _numbered(components: dict[ComponentType, Any]) -> dict[ComponentType, Any]:
    """Give each element an id. Nodes come first, so that a node's id is its row in pandapower's matrix."""
    first = 0
    for kind in sorted(components, key=lambda kind: kind != ComponentType.node):
        components[kind]["id"] = first + np.arange(len(components[kind]))
        first += len(components[kind])
    return components
