"""The per-unit branches that pandapower builds for its power flow: their ratings and their currents."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pandapower.pypower import idx_brch, idx_bus
from pandapower.pypower.makeYbus import branch_vectors

from cosimgym_env.models.simulators.power_flow.solver import Phasors

if TYPE_CHECKING:
    from pandapower import pandapowerNet


class Branches:
    """Of a network that has been solved. An axis of length 2 holds the from ends and the to ends."""

    def __init__(self, net: "pandapowerNet") -> None:
        case = net._ppc
        rows = {table: np.arange(*span) for table, span in net._pd2ppc_lookups["branch"].items()}
        self.lines = _rows_of(rows, "line")
        self.trafos = _rows_of(rows, "trafo", "trafo3w")
        self.rates_trafos_by_power = net.user_pf_options.get("trafo_loading") == "power"
        self.lossy = _rows_of(rows, "line", "trafo", "trafo3w", "impedance")
        self._nodes = case["branch"][:, [idx_brch.F_BUS, idx_brch.T_BUS]].real.astype(int).T
        rated_kva = 1e3 * np.sqrt(3) * _rated_ka(net, rows) * case["bus"][self._nodes, idx_bus.BASE_KV]
        with np.errstate(divide="ignore"):
            #: The loading of each end, for the current of 1 kVA at 1 pu.
            self.percent_per_kva = np.nan_to_num(100 / rated_kva)
        in_service = case["internal"]["branch_is"]
        admittances = np.zeros((4, len(in_service)), complex)
        admittances[:, in_service] = branch_vectors(case["branch"][in_service], in_service.sum())
        to_to, from_from, from_to, to_from = 1e3 * case["baseMVA"] * admittances
        self._own, self._mutual = np.array([from_from, to_to]), np.array([from_to, to_from])

    def at_ends(
        self, nodes: Phasors, rows: NDArray[np.intp] | slice = slice(None)
    ) -> tuple[Phasors, Phasors]:
        """From each case's node voltages: the voltages in pu, and the currents in kVA at 1 pu."""
        voltages = nodes.take(self._nodes[:, rows], axis=1)
        return voltages, self._own[:, rows] * voltages + self._mutual[:, rows] * voltages[:, ::-1]

    def loadings(self, nodes: Phasors, rows: NDArray[np.intp]) -> Phasors:
        """For each case, the complex current at each end of those branches, in percent of its rating."""
        return (self.at_ends(nodes, rows)[1] * self.percent_per_kva[:, rows]).reshape(len(nodes), -1)

    def admittances(self, nodes: int) -> Phasors:
        """The matrix from the nodes' voltages to the currents that they feed into the branches."""
        matrix = np.zeros((nodes, nodes), complex)
        np.add.at(matrix, (self._nodes, self._nodes), self._own)
        np.add.at(matrix, (self._nodes, self._nodes[::-1]), self._mutual)
        return matrix


def _rows_of(rows: dict[str, NDArray[np.intp]], *tables: str) -> NDArray[np.intp]:
    return np.array([row for table in tables for row in rows.get(table, ())], np.intp)


def _rated_ka(net: "pandapowerNet", rows: dict[str, NDArray[np.intp]]) -> NDArray[np.float64]:
    rated_ka = np.full((2, len(net._ppc["branch"])), np.inf)
    if "line" in rows:
        rated_ka[:, rows["line"]] = net.line.max_i_ka * net.line.df * net.line.parallel
    if "trafo" in rows:
        mva = net.trafo.sn_mva * net.trafo.df * net.trafo.parallel
        rated_ka[:, rows["trafo"]] = [mva / net.trafo[f"vn_{side}_kv"] / np.sqrt(3) for side in ("hv", "lv")]
    if "trafo3w" in rows:  # three branches each: hv to the star point, and from there to mv and to lv
        for side, end, own in zip(("hv", "mv", "lv"), (0, 1, 1), np.split(rows["trafo3w"], 3), strict=True):
            rated_ka[end, own] = net.trafo3w[f"sn_{side}_mva"] / net.trafo3w[f"vn_{side}_kv"] / np.sqrt(3)
    return rated_ka
