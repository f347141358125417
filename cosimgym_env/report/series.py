"""The numbers of the report's plots, packed small. `scripts/series.js` unpacks them."""

import zlib
from base64 import b64encode
from collections.abc import Sequence
from math import isfinite

import numpy as np
from numpy.typing import ArrayLike

from cosimgym_env.model_api.arrays import FloatArray

#: The position of a series' first byte, and the number of its values.
Reference = tuple[int, int]


class PackedSeries:
    """Series of 32-bit floats. Equal ones, such as the weather under each controller, are kept once."""

    def __init__(self) -> None:
        self._positions: dict[bytes, int] = {}
        self._size = 0

    def add(self, values: FloatArray) -> Reference:
        # Neighbours differ little. So the differences of their bits, sorted by byte, compress well.
        differences = np.diff(values.astype("<f4").view("<u4"), prepend=np.uint32(0)).astype("<u4")
        content = differences.view(np.uint8).reshape(-1, 4).T.tobytes()
        if content not in self._positions:
            self._positions[content] = self._size
            self._size += len(content)
        return self._positions[content], len(values)

    def text(self) -> str:
        return b64encode(zlib.compress(b"".join(self._positions))).decode()


def plain(values: ArrayLike | Sequence[float | None]) -> list[float | None]:
    """Numbers for JSON: rounded to keep the page small, and with None for those that are not finite."""
    return [
        float(f"{value:.7g}") if isfinite(value) else None for value in np.asarray(values, float).tolist()
    ]


def extremes(values: FloatArray, size: int) -> FloatArray:
    """The lowest and the highest of every `size` values, in the order in which they come. NaN loses."""
    if size <= 2:
        return values
    groups = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    lowest = np.where(np.isnan(groups), np.inf, groups).argmin(axis=1)
    highest = np.where(np.isnan(groups), -np.inf, groups).argmax(axis=1)
    return np.take_along_axis(groups, np.sort(np.column_stack([lowest, highest])), axis=1).ravel()
