"""Where the simplex method starts: which columns and rows are basic, and which are at a bound."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.optimisation.matrices import Indices, Matrices

AT_LOW, BASIC, AT_HIGH = range(3)
Keys = NDArray[np.int64]


@dataclass(frozen=True)
class Basis:
    """The statuses of a programme's columns and rows, under their keys."""

    column_keys: Keys
    columns: Indices
    row_keys: Keys
    rows: Indices

    def statuses(self, column_keys: Keys, row_keys: Keys) -> tuple[Indices, Indices]:
        """For the columns and rows of another programme. New columns are at a bound, and new rows basic."""
        return (
            _by_key(self.column_keys, self.columns, column_keys, AT_LOW),
            _by_key(self.row_keys, self.rows, row_keys, BASIC),
        )


def basis_of_equations(matrices: Matrices, copy: int) -> Basis:
    """A guess in which the equations decide their variables, as a simulation does.

    A surrogate has many states in each step, and the simplex method would take an iteration to make each one
    basic. Actions stay at a bound, and so does a variable from 0 up that has no cost.
    """
    matrix, is_equation = matrices.matrix, matrices.row_low[copy] == matrices.row_high[copy]
    is_decided = np.zeros(len(matrices.column_keys), bool)
    is_decided[matrix.columns[is_equation[matrix.rows]]] = True
    is_decided[matrices.actions] = False
    is_decided &= (matrices.low[copy] != 0) | (matrices.gains[copy] < 0)
    columns, rows = np.where(is_decided, BASIC, AT_LOW), np.where(is_equation, AT_LOW, BASIC)
    return Basis(matrices.column_keys, columns, matrices.row_keys, rows)


def _by_key(known: Keys, statuses: Indices, keys: Keys, other: int) -> Indices:
    """The status under each key, or the `other` where that key is not known."""
    order = np.argsort(known, kind="stable")
    positions = np.append(order, -1)[np.searchsorted(known[order], keys)]
    return np.where(np.append(known, -1)[positions] == keys, np.append(statuses, other)[positions], other)
