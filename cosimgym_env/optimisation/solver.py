"""Solves one env copy's programme: in full for the optimum, or with an exact first step for the MPC.

Most exclusions hold by themselves: no battery charges and discharges at once while energy has a price. So
the programme is first solved without them, and only those that its solution breaks are added.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cosimgym_env.errors import CosimError, NoProgramme
from cosimgym_env.model_api.expressions import Array
from cosimgym_env.optimisation.bases import Basis
from cosimgym_env.optimisation.matrices import Matrices
from cosimgym_env.optimisation.problem import GAP, Problem
from cosimgym_env.optimisation.refinement import Refinement
from cosimgym_env.optimisation.rounding import close_exclusions, round_in_time_order
from cosimgym_env.optimisation.solving_threads import Stop, Stopped, solve_each

# A count of nodes, unlike a time limit, gives the same result on every machine.
_MOST_NODES = 500
_WORK = 5e6  # nodes times whole numbers times rows, for a programme that is not small
_SMALL = 1e5  # whole numbers times rows
_WORTH_REDUCING = 1_500  # rows
_LARGE = 5_000  # rows, from which an interior-point method beats the simplex method without a basis
#: Rows times the factors of the longest, such as a total of many homes, from which no basis helps enough.
_DENSE = 500_000
_SHARE_TO_SEARCH = 0.8  # of the time that is left; the rest is for rounding what the search has found
_WHOLE_AT_ONCE = 100
#: Presolving substitutes one step's state into the next. The rounding errors of that have given false proofs.
_AS_STATED = {"presolve": "off"}
#: These solve smaller mixed-integer programmes, whose nodes are not counted.
_COSTLY = ("mip_heuristic_run_rins", "mip_heuristic_run_rens", "mip_heuristic_run_root_reduced_cost")


@dataclass(frozen=True)
class Solution:
    """`values` are scaled. No solution gains more than `bound`, which equals `gain` once that is proven."""

    values: Array
    gain: float
    bound: float
    basis: Basis | None = None


def solve(matrices: Matrices, copy: int, stop: Stop, grids: Refinement | None = None) -> Solution:
    """It works until the deadline at most. Without one, the search for a proof is a fixed amount of work."""
    problem = Problem(matrices, copy, stop, by_interior_point=len(matrices.row_keys) >= _LARGE)
    try:
        if grids:
            grids.attach(problem)
        problem.run()
        _add_cuts(problem, matrices)
        best = _best(problem, matrices, np.inf)
        return _with_true_flows(problem, matrices, grids, best) if grids else best
    except Stopped:
        raise CosimError(
            "the solver found no actions within evaluation.solver_time_limit. Raise it"
        ) from None


def solve_first_step(
    matrices: Matrices, copy: int, end: int, start: Basis | None, stop: Stop, grids: Refinement | None = None
) -> Solution:
    """From the tick `end` on, whole numbers may be fractions. The next step can `start` from its basis."""
    is_dense = len(matrices.row_keys) * np.diff(matrices.starts).max(initial=0) >= _DENSE
    problem = Problem(
        matrices, copy, stop, by_interior_point=is_dense, is_reduced=len(matrices.row_keys) >= _WORTH_REDUCING
    )
    if grids:
        grids.attach(problem)
    if start and not is_dense:
        problem.start_from(start)
    problem.run()
    basis = problem.basis() if len(matrices.matrix.rows) and not is_dense else None
    _add_cuts(problem, matrices)
    bound = problem.gain
    # A flow can change its direction from step to step, which comes close to a mix of both directions.
    # Nothing comes close to a broken limit, such as an empty store that still supplies.
    close_exclusions(problem, (matrices.exclusion_ticks >= end) & ~matrices.is_direction)
    if round_in_time_order(problem, matrices, end):
        return Solution(problem.values, problem.gain, bound, basis)
    problem.release(np.flatnonzero(problem.is_fixed))
    problem.run()
    best = _best(problem, matrices, end)
    return Solution(best.values, best.gain, bound, basis)


def solve_determined(matrices: Matrices) -> Array:
    """For a programme that should have one solution: with every binary variable, presolving mostly finds it.

    Where it does not, the search grows quickly with their number, so it takes some steps at a time.
    """
    (values,) = solve_each(_solve_determined, [matrices])
    return values


def _solve_determined(matrices: Matrices, stop: Stop) -> Array:
    problem = Problem(matrices, 0, stop)
    problem.add_binaries(problem.are_bounded())
    whole = np.flatnonzero(problem.is_whole)
    ticks = np.unique(problem.ticks[whole])
    for part in np.array_split(ticks, 1 + len(whole) // _WHOLE_AT_ONCE):
        columns = whole[np.isin(problem.ticks[whole], part)]
        problem.search(columns, None, {"mip_feasibility_tolerance": 1e-8})
        problem.fix(columns, np.rint(problem.with_binaries(problem.values)[columns]))
    problem.add_binaries(problem.broken_exclusions())  # it raises for one without bounds
    return problem.values


def _with_true_flows(problem: Problem, matrices: Matrices, grids: Refinement, best: Solution) -> Solution:
    """What the best actions gain in the real power flow. Tangents prove no bound."""
    problem.stop = replace(problem.stop, deadline=None)
    problem.fix(matrices.actions, best.values[matrices.actions])
    grids.hold_true(problem, best.values)
    if not (true := _rounded(problem, matrices, np.inf, None)):
        raise NoProgramme("no plan was found that keeps its limits in the real power flow")
    return true


def _add_cuts(problem: Problem, matrices: Matrices) -> None:
    """For all steps of a block, which would otherwise break in one step after another."""
    blocks = matrices.exclusion_blocks
    is_cut = np.zeros(len(blocks), bool)
    while (broken := problem.broken_exclusions() & ~is_cut).any():
        added = np.isin(blocks, blocks[broken])
        is_cut |= added
        problem.add_cuts(added)
        problem.run()


def _best(problem: Problem, matrices: Matrices, before: float) -> Solution:
    best = None
    try:
        for found in _improvements(problem, matrices, before):
            best = found
    except Stopped:
        if best is None:
            raise
    if best is None:
        raise CosimError(
            "the solver found no actions in whole numbers that keep all limits. To let it search for "
            "longer, set evaluation.solver_time_limit"
        )
    return best


def _improvements(problem: Problem, matrices: Matrices, before: float) -> Iterator[Solution]:
    """Rounding gives a solution. Searches then improve it and lower the bound, until the two meet."""
    bound, best = problem.gain, _rounded(problem, matrices, before, None)
    searches = 0

    def so_far() -> list[Solution]:
        return [Solution(best.values, best.gain, max(bound, best.gain))] if best else []

    yield from so_far()
    while not (best and _meets(best.gain, bound)):
        whole = np.flatnonzero(problem.is_whole & (problem.ticks < before))
        options = _limits(len(whole) * problem.height, problem.stop.deadline, has_start=best is not None)
        start = best.values if best else None
        if not options or (found := problem.search(whole, start, options | _AS_STATED)) is None:
            break
        bound, is_complete, searches = min(bound, found), _meets(problem.gain, found), searches + 1
        # Its solution may break exclusions that had no binary variable yet.
        broken = problem.broken_exclusions() & (matrices.exclusion_ticks < before) & (problem.binaries < 0)
        actions = whole[whole < len(matrices.is_whole)]
        kept = actions if broken.any() and len(actions) else whole
        problem.fix(kept, np.rint(problem.with_binaries(problem.values)[kept]))
        problem.add_binaries(broken)
        best = _rounded(problem, matrices, before, best)
        yield from so_far()
        if not broken.any() or (best and not is_complete):
            break
        if searches > 1 or not best:
            blocks = matrices.exclusion_blocks
            problem.add_binaries(np.isin(blocks, blocks[broken]) & problem.are_bounded())


def _rounded(problem: Problem, matrices: Matrices, before: float, best: Solution | None) -> Solution | None:
    """The better of `best` and what rounding makes of the columns that are not fixed. It releases all."""
    is_found = problem.try_to_run() and round_in_time_order(problem, matrices, before)
    problem.release(np.flatnonzero(problem.is_fixed))
    if is_found and (best is None or problem.gain > best.gain):
        return Solution(problem.values, problem.gain, np.inf)
    return best


def _limits(size: int, deadline: float | None, has_start: bool) -> dict[str, float] | None:
    """The options of a search, or None if there is no time or work left for it."""
    if deadline is not None:
        left = deadline - time.monotonic()
        return {"time_limit": _SHARE_TO_SEARCH * left} if left > 0 else None
    nodes = _MOST_NODES if size <= _SMALL else int(_WORK / size)
    if size <= _SMALL or not has_start:
        return {"mip_max_nodes": max(nodes, 1)}
    return {"mip_max_nodes": nodes} | dict.fromkeys(_COSTLY, False) if nodes else None


def _meets(gain: float, bound: float) -> bool:
    return bound - gain <= GAP * (1 + abs(gain))
