"""The types of values that stand for many env copies and instances at once."""

import numpy as np
from numpy.typing import NDArray

#: One boolean for each env copy, which is true for the copies that are meant. Its shape is (copies,).
#: Where a mask may be None, that means all copies.
Mask = NDArray[np.bool_]
FloatArray = NDArray[np.float64]
#: A float where all instances and env copies share one value, else an array that broadcasts to
#: (copies, instances). Arithmetic is the same for both.
FloatOrArray = float | FloatArray
IntOrArray = int | NDArray[np.int64]
BoolOrArray = bool | NDArray[np.bool_]
#: The seeds of random draws.
Seeds = NDArray[np.uint64]
