"""Linear expressions of a programme's variables, as arrays of steps by copies by instances.

The functions here take known numbers as well, so that their callers need not tell the two apart.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import NoProgramme

Array = NDArray[np.float64]
STEPS, COPIES, INSTANCES = range(3)


@dataclass(frozen=True, eq=False)
class Variables:
    """Consecutive columns of a programme, from `first` on. The bounds are copies by columns."""

    first: int
    low: Array
    high: Array


class Term(NamedTuple):
    """Each entry is one of `variables`, by its position, times a factor. All copies share the positions."""

    variables: Variables
    positions: NDArray[np.intp]
    factor: Array


class Linear:
    """`constant` plus the sum of `terms`. Arithmetic broadcasts as NumPy's does."""

    __array_ufunc__ = None  # so that `array * expression` comes here

    def __init__(self, constant: Any, terms: list[Term]) -> None:
        self.constant, self.terms = as_array(constant), terms

    @property
    def shape(self) -> tuple[int, ...]:
        parts = {part.shape for term in self.terms for part in (term.positions, term.factor)}
        return np.broadcast_shapes(self.constant.shape, *parts)

    def __add__(self, other: Any) -> "Linear":
        if isinstance(other, Linear):
            return Linear(self.constant + other.constant, _merged(self.terms + other.terms))
        return Linear(self.constant + other, self.terms)

    def __mul__(self, other: Any) -> "Linear":
        if isinstance(other, Linear):
            raise NoProgramme("it multiplies two values that both depend on the actions")
        terms = [Term(variables, positions, factor * other) for variables, positions, factor in self.terms]
        return Linear(self.constant * other, terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Linear":
        return self * -1.0

    def __sub__(self, other: Any) -> "Linear":
        return self + -1.0 * other

    def __rsub__(self, other: Any) -> "Linear":
        return -self + other

    def __truediv__(self, other: Any) -> "Linear":
        return self * (1 / other)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NoProgramme("it needs the number of a value that depends on the actions, which is not linear")

    __rtruediv__ = __pow__ = __abs__ = __bool__ = __float__ = __array__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


def _merged(terms: Iterable[Term]) -> list[Term]:
    """Those of the same entries become one."""
    merged: dict[int, Term] = {}
    for term in terms:
        if (key := id(term.positions)) in merged:
            term = Term(term.variables, term.positions, merged[key].factor + term.factor)
        merged[key] = term
    return list(merged.values())


def as_array(value: Any) -> Array:
    """Known numbers with all three axes."""
    array = np.asarray(value, float)
    return array if array.ndim == 3 else array.reshape((1,) * (3 - array.ndim) + array.shape)


def as_linear(value: Any) -> Linear:
    return value if isinstance(value, Linear) else Linear(value, [])


def take(value: Any, indices: Any, axis: int) -> Any:
    """Those steps, copies or instances. An axis of length 1 stands for all of them, and stays."""

    def part(array: NDArray[Any]) -> NDArray[Any]:
        return array if array.shape[axis] == 1 else array.take(indices, axis)

    if not isinstance(value, Linear):
        return part(as_array(value))
    terms = [Term(variables, part(positions), part(factor)) for variables, positions, factor in value.terms]
    return Linear(part(value.constant), terms)


def total(values: Iterable[Any]) -> Any:
    """Like `sum`, in a time that does not grow with the square of their number."""
    parts = [as_linear(each) for each in values]
    constant = sum(each.constant for each in parts)
    terms = _merged(term for each in parts for term in each.terms)
    return Linear(constant, terms) if terms else constant


def where(condition: NDArray[np.bool_], if_true: Any, if_false: Any) -> Any:
    """For a known condition and finite values."""
    return if_true * condition + if_false * ~condition


def bounds(value: Any) -> tuple[Array, Array]:
    """The least and the most that each entry can be, as far as the bounds of its variables tell."""
    expression = as_linear(value)
    low = high = expression.constant
    for variables, positions, factor in expression.terms:
        copies = np.arange(len(variables.low))[None, :, None]
        ends = [
            np.where(factor == 0, 0.0, each[copies, positions]) for each in (variables.low, variables.high)
        ]
        low = low + np.minimum(ends[0] * factor, ends[1] * factor)
        high = high + np.maximum(ends[0] * factor, ends[1] * factor)
    return low, high
