"""What the solvers have in common, and two that wrap another."""

from collections.abc import Callable
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pandapower import pandapowerNet

    from cosimgym_env.models.simulators.power_flow.branches import Branches

#: Complex power consumed, in kVA: a row for each case, and a column for each element of each group in turn.
Powers = NDArray[np.complex128]
#: Complex voltages or currents, with a row for each case.
Phasors = NDArray[np.complex128]

#: Elements whose power or admittance is given, and is not adjusted during a power flow.
PASSIVE_TABLES = frozenset(
    {"bus", "line", "trafo", "trafo3w", "impedance", "shunt", "ward", "ext_grid"}
    | {"load", "sgen", "storage", "motor", "asymmetric_load", "asymmetric_sgen"}
)
#: Options that only say how the equations are built, or how they are iterated.
_PLAIN_OPTIONS = frozenset(
    {"calculate_voltage_angles", "trafo_model", "trafo3w_losses", "switch_rx_ratio"}
    | {"check_connectivity", "neglect_open_switch_branches", "consider_line_temperature"}
    | {"voltage_depend_loads", "init", "init_vm_pu", "init_va_degree", "max_iteration", "tolerance_mva"}
    | {"numba", "lightsim2grid", "use_umfpack", "permc_spec"}
)
#: Other options must be off, or have these values.
_PLAIN_VALUES = {"algorithm": "nr", "trafo_loading": "current", "ac": True}
# Near voltage collapse, the starting guess decides whether a solution is found, and which of several.
_LOWEST_TRUSTED, _HIGHEST_TRUSTED = 0.75, 1.25  # pu


class Results(NamedTuple):
    """Each has a row for each case. Where that did not converge, it is 0 until `estimate` replaces it."""

    converged: NDArray[np.bool_]
    voltage: NDArray[np.float64]
    line_loading: NDArray[np.float64]
    trafo_loading_max: NDArray[np.float64]
    losses: NDArray[np.float64]
    P: NDArray[np.float64]
    Q: NDArray[np.float64]


class WithPhasors(NamedTuple):
    """The `nodes` of pandapower's matrix, and the branches between them. `results` may take a while."""

    converged: NDArray[np.bool_]
    voltage: NDArray[np.float64]
    nodes: Phasors
    branches: "Branches"
    results: Callable[[], Results]


class Solver(Protocol):
    def solve(self, powers: Powers) -> Results:
        """The result of a case depends neither on the other cases nor on earlier calls."""

    def with_phasors(self, powers: Powers) -> WithPhasors:
        """A case that fails is not estimated."""


class ExactSolver(Solver, Protocol):
    def estimate(self, powers: Powers) -> Results:
        """Results for cases that do not converge."""


class GuardedSolver:
    """Tries the fast solver, if any, lets `runpp` decide doubtful cases, and estimates those that fail.

    Any thread may use it.
    """

    def __init__(self, exact: ExactSolver, fast: Solver | None) -> None:
        self._exact, self._fast, self._lock = exact, fast, Lock()

    def solve(self, powers: Powers) -> Results:
        with self._lock:
            results = (self._fast or self._exact).solve(powers)
            if self._fast:
                voltage = results.voltage
                is_extreme = (voltage > _HIGHEST_TRUSTED) | ((voltage > 0) & (voltage < _LOWEST_TRUSTED))
                _solve_again(results, ~results.converged | is_extreme.any(axis=1), self._exact.solve, powers)
            _solve_again(results, ~results.converged, self._exact.estimate, powers)
            return results

    def with_phasors(self, powers: Powers) -> WithPhasors:
        with self._lock:
            return (self._fast or self._exact).with_phasors(powers)


def _solve_again(
    results: Results, cases: NDArray[np.bool_], solve: Callable[[Powers], Results], powers: Powers
) -> None:
    if cases.any():
        for values, new_values in zip(results, solve(powers[cases]), strict=True):
            values[cases] = new_values


class RememberingSolver:
    """Solves only the cases whose powers have changed since the last call.

    A loop repeats its step for all env copies until the last has converged, but the others are done.
    What it remembers is no state of the model, since the result of a case does not depend on it.
    """

    def __init__(self, solver: Solver) -> None:
        self._solver, self.with_phasors = solver, solver.with_phasors
        self._last: tuple[Powers, Results] | None = None

    def solve(self, powers: Powers) -> Results:
        last = self._last
        if not last or last[0].shape != powers.shape or (is_new := (powers != last[0]).any(axis=1)).all():
            results = self._solver.solve(powers)
        else:
            results = Results._make(
                each.copy() for each in last[1]
            )  # the caller may still hold the last ones
            _solve_again(results, is_new, self._solver.solve, powers)
        self._last = powers, results
        return results


class Unsuitable(Exception):
    """A faster solver cannot stand in for `runpp` on this network. The message says why."""


def check_features(net: "pandapowerNet", tables: frozenset[str]) -> None:
    """Refuse all but the given tables and the plain options, so also what a later pandapower may add."""
    for name, table in net.items():
        has_elements = "in_service" in getattr(table, "columns", ()) and table["in_service"].any()
        if has_elements and name not in tables and name != "controller":  # controllers are never run
            raise Unsuitable(f"it has elements in the table {name}")
    for name, value in net.user_pf_options.items():
        if name not in _PLAIN_OPTIONS and (value or None) != _PLAIN_VALUES.get(name):
            raise Unsuitable(f"it has the option {name}={value!r}")
