"""NumPy's elementwise functions, without their microseconds of overhead on plain floats.

They let a vectorised model state each equation once, and be quick for one house and for ten thousand.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from cosimgym_env.model_api.arrays import BoolOrArray, FloatOrArray, IntOrArray


def maximum(a: Any, b: Any) -> Any:
    if type(a) is ndarray or type(b) is ndarray:
        return np.maximum(a, b)
    return b if b > a else a


def minimum(a: Any, b: Any) -> Any:
    if type(a) is ndarray or type(b) is ndarray:
        return np.minimum(a, b)
    return b if b < a else a


def clip(value: Any, low: Any, high: Any) -> Any:
    if type(value) is ndarray and type(low) is type(high) is float:
        return value.clip(low, high)  # in one pass
    return minimum(maximum(value, low), high)


def where(condition: BoolOrArray, if_true: Any, if_false: Any) -> Any:
    if type(condition) is ndarray:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def sin(value: FloatOrArray) -> FloatOrArray:
    return np.sin(value) if type(value) is ndarray else math.sin(value)


def cos(value: FloatOrArray) -> FloatOrArray:
    return np.cos(value) if type(value) is ndarray else math.cos(value)


def ceil(value: FloatOrArray) -> FloatOrArray:
    return np.ceil(value) if type(value) is ndarray else float(math.ceil(value))


def whole(value: FloatOrArray) -> IntOrArray:
    """The integer part, on which // is ten times as quick as on an array of floats."""
    return value.astype(np.int64) if isinstance(value, ndarray) else int(value)


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python number, whose arithmetic is quicker. An array stays as it is."""
    return value.item() if isinstance(value, np.generic) else value


def anywhere(condition: BoolOrArray) -> bool:
    return bool(np.count_nonzero(condition) if type(condition) is ndarray else condition)
