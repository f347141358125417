"""From a solution with fractions and broken exclusions to one that the devices can follow.

One choice after another is fixed, and the linear programme is solved again from its last basis. Later steps
thereby make up for the rounding of earlier ones. It takes far less time than a search, but proves nothing.
"""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.optimisation.matrices import Indices, Matrices
from cosimgym_env.optimisation.problem import Problem

_FRACTION = 1e-7
_WORK = 3e6  # open choices times rows, up to which each choice is tried on its own
_MOST_PASSES = 6


def round_in_time_order(problem: Problem, matrices: Matrices, before: float) -> bool:
    """Settle every choice before that tick. False if the earlier choices leave no way to go on."""
    retried: set[int] = set()
    while len(choices := _open_choices(problem, matrices, before)):
        column, tick = choices.item(0), problem.ticks.item(choices[0])
        values = problem.with_binaries(problem.values)
        # What has led here must stay, or it could turn into a fraction that no later choice allows.
        is_binary = column >= len(matrices.is_whole)
        earlier = np.flatnonzero(matrices.is_whole & (matrices.column_ticks < tick + is_binary))
        problem.fix(earlier, np.rint(values[earlier]))

        together = choices[: ceil(len(choices) * problem.height / _WORK)]
        if len(together) > 1 and _try_nearest(problem, together):
            continue
        if not _choose_better(problem, column, values[column]):
            if column in retried:
                return False
            retried.add(column)
            problem.release(problem.binaries[(problem.binaries >= 0) & (matrices.exclusion_ticks >= tick)])
            if not _choose_better(problem, column, values[column]):
                return False
    return True


def close_exclusions(problem: Problem, among: NDArray[np.bool_]) -> None:
    """Let each of those that is broken keep its greater side, as far as a few passes get."""
    for _ in range(_MOST_PASSES):
        broken = problem.broken_exclusions() & among & problem.are_bounded()
        if not broken.any():
            return
        problem.add_binaries(broken)
        columns = _in_time_order(problem, problem.binaries[broken])
        while len(columns) and not _try_nearest(problem, columns):
            columns = columns[: len(columns) // 2]
        if not len(columns):
            return


def _open_choices(problem: Problem, matrices: Matrices, before: float) -> Indices:
    broken = problem.broken_exclusions() & (matrices.exclusion_ticks < before)
    problem.add_binaries(broken)
    is_fraction = abs(problem.values - np.rint(problem.values)) > _FRACTION
    wholes = np.flatnonzero(matrices.is_whole & is_fraction & (matrices.column_ticks < before))
    columns = np.append(wholes, problem.binaries[broken])
    return _in_time_order(problem, columns[~problem.is_fixed[columns]])


def _in_time_order(problem: Problem, columns: Indices) -> Indices:
    return columns[np.argsort(problem.ticks[columns], kind="stable")]


def _try_nearest(problem: Problem, columns: Indices) -> bool:
    problem.fix(columns, np.rint(problem.with_binaries(problem.values)[columns]))
    if problem.try_to_run():
        return True
    problem.release(columns)
    return False


def _choose_better(problem: Problem, column: int, value: float) -> bool:
    """Of the two whole numbers next to the value, or of both sides of an exclusion."""
    nearest, columns, relaxed = np.rint(value), np.array([column]), problem.gain
    is_binary = column >= len(problem.values)
    other = 1 - nearest if is_binary else nearest + np.sign(value - nearest)

    def gain_with(number: float) -> float:
        problem.fix(columns, np.array([number]))
        return problem.gain if problem.try_to_run() else -np.inf

    first = gain_with(nearest)
    if first >= relaxed - 1e-9:
        return True
    values = problem.values
    if gain_with(other) > first:
        return True
    problem.fix(columns, np.array([nearest]))
    problem.values, problem.gain = values, first
    return first > -np.inf
