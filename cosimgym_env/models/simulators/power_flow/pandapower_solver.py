"""Power flows by pandapower, one case at a time."""

import copy
import warnings
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.grid import PROPORTIONAL, solve_at_limit
from cosimgym_env.models.simulators.power_flow.elements import Group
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

    from cosimgym_env.models.simulators.power_flow.branches import Branches

_BRANCHES = ("line", "trafo", "trafo3w", "impedance", "dcline")
_SCALED = ("load", "sgen", "gen", "storage", "motor", "asymmetric_load", "asymmetric_sgen")


class PandapowerSolver:
    """Calls `runpp` from scratch for each case, on its own copy of the network."""

    def __init__(self, net: "pandapowerNet", groups: tuple[Group, ...]) -> None:
        self.net, self._groups = copy.deepcopy(net), groups
        #: The columns that groups write to, with 0 for the elements that are in a group.
        self._undriven: dict[tuple[str, str], NDArray[np.float64]] = {}
        for group in groups:
            table, rows = self.net[group.table], list(group.rows)
            table.loc[table.index[rows], "scaling"] = 1.0
            for column in _columns(group.table):
                self._undriven.setdefault((group.table, column), np.array(table[column], float))[rows] = 0.0

    @cached_property
    def _branches(self) -> "Branches":
        from cosimgym_env.models.simulators.power_flow.branches import Branches

        return Branches(self.solve_without_groups())

    def solve(self, powers: Powers) -> Results:
        # Copies often share a case, above all when they reset.
        distinct = {case.tobytes(): case for case in powers}
        solved = {key: self._solve_case(case) for key, case in distinct.items()}
        return Results(*map(np.array, zip(*(solved[case.tobytes()] for case in powers), strict=True)))

    def with_phasors(self, powers: Powers) -> WithPhasors:
        from pandapower.pypower.idx_bus import VA, VM

        results, phasors = [], []
        for case in powers:
            results.append(self._solve_case(case))
            size, degrees = np.nan_to_num(self.net._ppc["bus"][:, [VM, VA]].T)
            phasors.append(size * np.exp(1j * np.radians(degrees)) if results[-1][0] else 0j * size)
        found = Results(*map(np.array, zip(*results, strict=True)))
        return WithPhasors(found.converged, found.voltage, np.array(phasors), self._branches, lambda: found)

    def solve_without_groups(self) -> Any:
        """The network with every group at 0, solved, so that it holds pandapower's matrices."""
        self._set_powers(np.zeros(sum(len(group.rows) for group in self._groups), complex))
        if not self._runpp():
            raise Unsuitable("its power flow does not converge with every group at 0")
        return self.net

    def estimate(self, powers: Powers) -> Results:
        """For cases without a solution: the results at the most power that has one, scaled up again."""
        return Results(*map(np.array, zip(*map(self._estimate_case, powers), strict=True)))

    def _estimate_case(self, powers: Powers) -> tuple[Any, ...]:
        scaling = {table: self.net[table]["scaling"].copy() for table in _SCALED}

        def converges(share: float) -> bool:
            for table, values in scaling.items():
                self.net[table]["scaling"] = share * values
            return self._runpp()

        self._set_powers(powers)
        try:
            share = solve_at_limit(converges)
        finally:
            for table, values in scaling.items():
                self.net[table]["scaling"] = values
        at_limit = Results(*self._read())._asdict() | {"converged": False}
        return tuple(each / share if name in PROPORTIONAL else each for name, each in at_limit.items())

    def _solve_case(self, powers: Powers) -> tuple[Any, ...]:
        self._set_powers(powers)
        if not self._converges():
            return False, np.zeros(len(self.net.bus)), np.zeros(len(self.net.line)), 0.0, 0.0, 0.0, 0.0
        return self._read()

    def _read(self) -> tuple[Any, ...]:
        return (
            True,
            self._result("bus", "vm_pu"),
            self._result("line", "loading_percent"),
            max(self._result(table, "loading_percent").max(initial=0) for table in ("trafo", "trafo3w")),
            1e3 * sum(self._result(table, "pl_mw").sum() for table in _BRANCHES),
            1e3 * self._result("ext_grid", "p_mw").sum(),
            1e3 * self._result("ext_grid", "q_mvar").sum(),
        )

    def _set_powers(self, powers: Powers) -> None:
        columns = {key: values.copy() for key, values in self._undriven.items()}
        first = 0
        for group in self._groups:
            own = powers[first : first + len(group.rows)]
            first += len(group.rows)
            for column, factor in _columns(group.table).items():
                part = own.real if column.startswith("p") else own.imag
                np.add.at(columns[group.table, column], list(group.rows), part * factor)
        for (table, column), values in columns.items():
            self.net[table][column] = values

    def _converges(self) -> bool:
        return self._runpp()

    def _runpp(self, recycle: dict[str, bool] | None = None) -> bool:
        pandapower = require("pandapower", "grid")
        try:
            # A diverging iteration overflows and meets singular matrices; `converged` reports that.
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Matrix is exactly singular")
                pandapower.runpp(self.net, numba=_has_numba(), recycle=recycle)
        except pandapower.LoadflowNotConverged:
            return False
        return True

    def _result(self, table: str, column: str) -> NDArray[np.float64]:
        """Elements that are cut off from the supply have NaN in pandapower, and 0 here."""
        values = self.net[f"res_{table}"]
        return np.nan_to_num(values[column].to_numpy(float)) if len(values) else np.zeros(0)


class RecyclingSolver(PandapowerSolver):
    """Saves building the matrices: each case starts from a copy of the solution with every group at 0."""

    def __init__(self, net: "pandapowerNet", groups: tuple[Group, ...]) -> None:
        check_features(net, PASSIVE_TABLES | {"gen"})
        super().__init__(net, groups)
        self._start = copy.deepcopy(self.solve_without_groups()._ppc)
        self._changing = {"bus_pq": True, "gen": ("gen", "p_mw") in self._undriven, "trafo": False}

    def _converges(self) -> bool:
        self.net._ppc = copy.deepcopy(self._start)
        return self._runpp(self._changing)


def _columns(table: str) -> dict[str, float]:
    """The columns that take an element's power, each with its factor from kW or kvar consumed."""
    factor = -1e-3 if table.endswith("gen") else 1e-3  # pandapower counts generation as positive
    if table == "gen":
        return {"p_mw": factor}
    if table.startswith("asymmetric"):  # a balanced power flow reads only the sum of the phases
        return {name: factor / 3 for phase in "abc" for name in (f"p_{phase}_mw", f"q_{phase}_mvar")}
    return {"p_mw": factor, "q_mvar": factor}


@cache
def _has_numba() -> bool:
    """Left to find out for itself, pandapower prints a notice at every power flow."""
    return find_spec("numba") is not None
