"""One env copy's programme in HiGHS. Exclusions get their rows and binary variables only on request."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.base import require
from cosimgym_env.model_api.expressions import Array
from cosimgym_env.optimisation.bases import AT_HIGH, AT_LOW, BASIC, Basis
from cosimgym_env.optimisation.interior_point import LinearProgramme, solve_interior
from cosimgym_env.optimisation.matrices import Indices, Matrices
from cosimgym_env.optimisation.reduction import Reduction
from cosimgym_env.optimisation.solving_threads import Stop, Stopped

#: A solution is proven once no other can gain this much more, plus this share of its gain.
GAP = 1e-6
_ZERO = 1e-7  # of the most that a side of an exclusion can be
#: A smaller linear programme is solved in a moment, and a call to Python in each iteration would slow it.
_ROWS_TO_INTERRUPT = 10_000
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": GAP / 2,
    "mip_abs_gap": GAP / 2,
    "mip_feasibility_tolerance": 1e-7,
    "small_matrix_value": 1e-12,
    # Devex pricing. The default first spends a pass over all rows on each basis that it is given.
    "simplex_dual_edge_weight_strategy": 1,
}


class Problem:
    """It is linear, except during `search`. `values` and `gain` are those of its latest solution.

    Its columns are those of the matrices, and after them the binary variables of exclusions. One that is
    solved `by_interior_point` may have no `basis`. Where it `is_reduced`, only whole numbers can be fixed.
    """

    def __init__(
        self,
        matrices: Matrices,
        copy: int,
        stop: Stop,
        by_interior_point: bool = False,
        is_reduced: bool = False,
    ) -> None:
        import highspy

        self._matrices, self._copy, self._highspy = matrices, copy, highspy
        self._highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        self._set(_OPTIONS)
        self._width, self.height = len(matrices.column_keys), len(matrices.row_keys)
        self.values, self.gain, self.stop = np.zeros(0), -np.inf, stop
        self._reduction = reduction = Reduction(matrices, copy, is_reduced)
        columns, rows, self._places = reduction.columns, reduction.rows, reduction.places
        self._row_keys = matrices.row_keys[rows]
        #: It gets each solution, and the number of runs that led to it. True asks for another run.
        self.refine: Callable[[Problem, int], bool] | None = None
        self._needs_interior_point, self._is_solved = by_interior_point, False
        self._highs.cbMipInterrupt += partial(_interrupt, stop)
        if len(rows) >= _ROWS_TO_INTERRUPT:
            self._highs.cbSimplexInterrupt += partial(_interrupt, stop)
        #: For each column: its tick, whether it must be a whole number, and whether it is held at one.
        self.ticks, self.is_whole = matrices.column_ticks, matrices.is_whole
        self.is_fixed = np.zeros(self._width, bool)
        self._low, self._high = matrices.low[copy], matrices.high[copy]
        #: For each exclusion, the column of its binary variable, or -1.
        self.binaries = np.full(len(matrices.exclusion_blocks), -1)
        status = self._highs.passModel(
            len(columns),
            len(rows),
            len(reduction.entries[1]),
            int(highspy.MatrixFormat.kRowwise),
            int(highspy.ObjSense.kMaximize),
            matrices.fixed_gain[copy],
            matrices.gains[copy, columns],
            matrices.low[copy, columns],
            matrices.high[copy, columns],
            matrices.row_low[copy, rows],
            matrices.row_high[copy, rows],
            *reduction.entries,
            np.zeros(len(columns), np.int32),
        )
        if status == highspy.HighsStatus.kError or not np.isfinite(matrices.factors[copy]).all():
            raise NoProgramme("its programme has numbers that are not finite")

    def run(self) -> None:
        if not self.try_to_run():
            status = self._highs.modelStatusToString(self._highs.getModelStatus())
            raise NoProgramme(f"its programme has no solution (HiGHS: {status})")

    def try_to_run(self) -> bool:
        """Whether there is a solution. Raises `Stopped`."""
        runs = 1
        while (is_solved := self._run_once()) and self.refine and self.refine(self, runs):
            runs += 1
        return is_solved

    def _run_once(self) -> bool:
        if self._needs_interior_point and not self._is_solved:
            self._run_interior_point()
        # A given basis can be nearly singular, and so can what presolving makes of a long chain of states.
        if not self._is_solved and self._run_simplex() is None:
            self._highs.clearSolver()
            self._set({"presolve": "off"})
            self._run_simplex()
        return self._is_solved

    def search(
        self, columns: Indices, start: Array | None, options: Mapping[str, float | str]
    ) -> float | None:
        """Branch and bound, with whole numbers in those columns. Gives the most that any solution can gain.

        None means that a limit among the `options` was reached before any solution was found.
        """
        highs, statuses = self._highs, self._highspy.HighsModelStatus
        self._is_solved = False
        highs.changeColsIntegrality(len(columns), self._places[columns], np.ones(len(columns), np.uint8))
        self._set(options)
        if start is not None:
            solution = self._highspy.HighsSolution()
            solution.col_value = self.with_binaries(start)[self._places >= 0]
            highs.setSolution(solution)
        highs.run()
        status, info = highs.getModelStatus(), highs.getInfo()
        if status == statuses.kInterrupt:
            raise Stopped
        if status not in (statuses.kOptimal, statuses.kSolutionLimit, statuses.kTimeLimit):
            raise NoProgramme(f"its programme has no solution (HiGHS: {highs.modelStatusToString(status)})")
        bound: float | None = None
        if np.isfinite(info.objective_function_value):
            self._read_solution()
            bound = info.mip_dual_bound if len(columns) else self.gain
        highs.changeColsIntegrality(len(columns), self._places[columns], np.zeros(len(columns), np.uint8))
        highs.resetOptions()
        self._set(_OPTIONS)
        return bound

    def fix(self, columns: Indices, values: Array) -> None:
        self._highs.changeColsBounds(len(columns), self._places[columns], values, values)
        self.is_fixed[columns] = True
        self._is_solved &= not len(columns)

    def release(self, columns: Indices) -> None:
        self._highs.changeColsBounds(
            len(columns), self._places[columns], self._low[columns], self._high[columns]
        )
        self.is_fixed[columns] = False
        self._is_solved &= not len(columns)

    def with_binaries(self, values: Array) -> Array:
        """All columns. Each binary variable allows the side of its exclusion that is greater in `values`."""
        first, second = (side.times(self._copy, values) for side in self._matrices.sides)
        every, has_one = np.resize(values, len(self.ticks)), self.binaries >= 0
        every[self.binaries[has_one]] = (first > second)[has_one]
        return every

    def basis(self) -> Basis:
        """From arrays, since `getBasis` makes an object of each status, which takes as long as solving."""
        matrices, (_, basic) = self._matrices, self._highs.getBasicVariables()
        kept = self._reduction.columns
        columns = np.where(self.values >= matrices.high[self._copy], AT_HIGH, AT_LOW)[kept]
        rows = np.full(len(self._row_keys), AT_LOW)
        columns[basic[basic >= 0]] = rows[-1 - basic[basic < 0]] = BASIC
        return Basis(matrices.column_keys[kept], columns, self._row_keys, rows)

    def start_from(self, earlier: Basis) -> None:
        """HiGHS repairs it where steps have been dropped and added."""
        basis, kinds, matrices = self._highspy.HighsBasis(), self._highspy.HighsBasisStatus, self._matrices
        statuses = np.array([kinds.kLower, kinds.kBasic, kinds.kUpper], object)
        columns, rows = earlier.statuses(matrices.column_keys[self._reduction.columns], self._row_keys)
        basis.col_status, basis.row_status = statuses[columns].tolist(), statuses[rows].tolist()
        basis.alien = True
        self._highs.setBasis(basis)

    def broken_exclusions(self) -> NDArray[np.bool_]:
        is_broken = np.ones(len(self._matrices.exclusion_blocks), bool)
        for side, limit in zip(self._matrices.sides, self._limits(), strict=True):
            size = np.where(np.isfinite(limit), limit, 1.0)
            is_broken &= (side.times(self._copy, self.values) > _ZERO * size) & (limit > _ZERO)
        return is_broken

    def add_cuts(self, exclusions: NDArray[np.bool_]) -> None:
        """The closest that linear rows come to an exclusion: its sides' shares add up to 1 at most."""
        chosen = np.flatnonzero(exclusions & self.are_bounded())
        first, second = self._shares(chosen)
        rows, columns, factors = (np.concatenate(pair) for pair in zip(first[:3], second[:3], strict=True))
        limits = 1 - first[3] - second[3]
        shares = np.bincount(rows, factors * self.values[columns], len(limits))
        is_still_solved = self._is_solved and bool((shares <= limits + _ZERO).all())
        self.add_rows(rows, columns, factors, high=limits)
        self._is_solved = is_still_solved

    def add_binaries(self, exclusions: NDArray[np.bool_]) -> None:
        """With a binary z, the share of the first side is at most z, and that of the second at most 1 - z."""
        matrices, chosen = self._matrices, np.flatnonzero(exclusions & (self.binaries < 0))
        if not len(chosen):
            return
        if len(unbounded := chosen[~self.are_bounded()[chosen]]):
            raise NoProgramme(
                f"{matrices.exclusion_owners[matrices.exclusion_blocks[unbounded[0]]]} limits a value whose "
                "range is unknown. Give `low` and `high` to the states and variables that it depends on"
            )
        each, ones = np.arange(len(chosen)), np.ones(len(chosen))
        self.binaries[chosen] = len(self.ticks) + each
        self.ticks = np.append(self.ticks, matrices.exclusion_ticks[chosen])
        self.is_whole, self.is_fixed = np.append(self.is_whole, ones > 0), np.append(self.is_fixed, ones < 0)
        self._low, self._high = np.append(self._low, 0 * ones), np.append(self._high, ones)
        self._places = np.append(self._places, self._highs.getNumCol() + each)
        self._highs.addVars(len(chosen), 0 * ones, ones)
        for side, (rows, columns, factors, constants) in enumerate(self._shares(chosen)):
            entries = np.append(rows, each), np.append(columns, self.binaries[chosen])
            self.add_rows(*entries, np.append(factors, ones if side else -ones), high=side - constants)

    def add_rows(
        self, *entries: NDArray[Any], high: Array, low: ArrayLike = -np.inf, keys: ArrayLike = -1
    ) -> Indices:
        """From their rows, columns and factors. Gives their places. A `Basis` finds them again by `keys`."""
        rows, columns, factors = (each[self._places[entries[1]] >= 0] for each in entries)  # the rest is 0
        columns = self._places[columns]
        width, count, first = self._highs.getNumCol(), len(high), len(self._row_keys)
        places, where = np.unique(rows * width + columns, return_inverse=True)
        starts, summed = np.searchsorted(places // width, np.arange(count)), np.bincount(where, factors)
        self._highs.addRows(count, np.full(count, low), high, len(places), starts, places % width, summed)
        self._row_keys = np.append(self._row_keys, np.full(count, keys))
        self._is_solved = False
        return np.arange(first, first + count)

    def bound_rows(self, places: Indices, low: Array, high: Array) -> None:
        for row in zip(places.tolist(), low.tolist(), high.tolist(), strict=True):
            self._highs.changeRowBounds(*row)
            self._is_solved = False

    def are_bounded(self) -> NDArray[np.bool_]:
        """The exclusions whose sides can both be above 0, and have a limit."""
        first, second = (np.isfinite(each) & (each > _ZERO) for each in self._limits())
        return first & second

    def _run_interior_point(self) -> None:
        """Where several solutions are equally good it mixes them, and so may break exclusions without need.

        Then, and for rounding or refining, the simplex method finds a vertex of those solutions, and has a
        basis from there on.
        """
        require("piqp", "train")
        self._highs.ensureColwise()
        lp = self._highs.getLp()
        gains, matrix = np.array(lp.col_cost_), lp.a_matrix_
        low, high = np.append(lp.col_lower_, lp.row_lower_), np.append(lp.col_upper_, lp.row_upper_)
        entries = np.array(matrix.value_), np.array(matrix.index_), np.array(matrix.start_)
        found = solve_interior(LinearProgramme(gains, entries, low, high), self.stop)
        self._needs_interior_point = False
        if not found:
            return
        self.values = self._reduction.whole_solution(found.values)
        self.gain = gain = float(gains @ found.values + lp.offset_)
        needs_vertex = self.refine or self.is_whole.any() or self.broken_exclusions().any()
        if needs_vertex or not found.is_exact:
            self._set_bounds(found.low, found.high)
            has_vertex = self._run_simplex()
            self._set_bounds(low, high)
            self._is_solved &= self.gain >= gain - GAP * (1 + abs(gain))
            if has_vertex:
                return
            self._highs.clearSolver()  # the basis of a year's states can be too ill-conditioned
        self._needs_interior_point = self._is_solved = not needs_vertex

    def _run_simplex(self) -> bool | None:
        """Whether there is a solution, or None after numerical trouble."""
        if self.stop.is_due():
            raise Stopped
        has_failed = self._highs.run() == self._highspy.HighsStatus.kError
        status, statuses = self._highs.getModelStatus(), self._highspy.HighsModelStatus
        if status == statuses.kInterrupt:
            raise Stopped
        self._is_solved = status == statuses.kOptimal
        if self._is_solved:
            self._read_solution()
        return None if has_failed or status == statuses.kUnknown else self._is_solved

    def _set_bounds(self, low: Array, high: Array) -> None:
        width, height = self._highs.getNumCol(), self._highs.getNumRow()
        self._highs.changeColsBounds(width, np.arange(width), low[:width], high[:width])
        self._highs.changeRowsBounds(height, np.arange(height), low[width:], high[width:])

    def _set(self, options: Mapping[str, float | str]) -> None:
        for option in options.items():
            self._highs.setOptionValue(*option)

    def _read_solution(self) -> None:
        self.values = self._reduction.whole_solution(np.array(self._highs.getSolution().col_value))
        self.gain = self._highs.getObjectiveValue()

    def _limits(self) -> list[Array]:
        return [each[self._copy] for each in self._matrices.side_limits]

    def _shares(self, chosen: Indices) -> list[tuple[Indices, Indices, Array, Array]]:
        """Each side over its limit, as rows among the chosen, columns, factors and constants."""
        found = []
        for side, limit in zip(self._matrices.sides, self._limits(), strict=True):
            kept = np.isin(side.rows, chosen)
            rows, factors = side.rows[kept], side.factors[self._copy, kept]
            constants = side.constants[self._copy, chosen] / limit[chosen]
            found.append(
                (np.searchsorted(chosen, rows), side.columns[kept], factors / limit[rows], constants)
            )
        return found


def _interrupt(stop: Stop, event: Any) -> None:
    if stop.is_due():
        event.interrupt()
