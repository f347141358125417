"""The values of shapes over time, and their mean over a step."""

from dataclasses import dataclass
from datetime import date, timedelta
from math import floor

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.clock import DAY

_YEARS = {365: 2023, 366: 2024}  # one of each length


@dataclass(frozen=True)
class ShapeTable:
    """Shapes that have the same times, as a row of `values` each. They repeat after the last of `edges`.

    Column `n` holds from `edges[n]` to `edges[n + 1]`, in seconds. If the table `is_interpolated`, it is the
    value at `edges[n]`, and leads to that of the next column, or of the first if there is no other.
    """

    values: FloatArray
    edges: FloatArray
    is_interpolated: bool = False

    @classmethod
    def of(
        cls, values: FloatArray, interval: float, hours: FloatArray, is_interpolated: bool
    ) -> "ShapeTable":
        """From OpenDSS's `interval` in hours, or if that is 0 from the hour of each point."""
        if interval > 0 or values.shape[1] == 1:
            return cls(values, np.round(np.arange(values.shape[1] + 1) * (interval or 1) * 3600, 6))
        edges = hours * 3600
        next_edge = 2 * edges[-1] - edges[-2]
        if edges[0] > 0:
            return cls(np.hstack([values[:, -1:], values]), np.append(0, edges), is_interpolated)
        if edges[-1] % DAY and not next_edge % DAY:  # such as the hours 0 to 23, which mean a whole day
            edges = np.append(edges, next_edge)
        return cls(values, edges, is_interpolated)

    def mean(self, local: float, dt: float, origin: float) -> FloatArray:
        """Over a step that begins at `local`. A year follows the calendar. Others begin at `origin`."""
        year = _YEARS.get(floor(self.edges[-1] / DAY + 1e-4))
        total, end = np.zeros(len(self.values)), dt
        while end > 1e-6:  # piece by piece, since the table or the date may begin again
            now = local + (dt - end)
            if year:
                begin, room = _day_in(year, now) * DAY + now % DAY, DAY - now % DAY
            else:
                begin = (now - origin) % self.edges[-1]
                room = self.edges[-1] - begin
            length = min(end, max(room, 1e-6))
            total += self._mean_within(begin, begin + length) * (length / dt)
            end -= length
        return total

    def _mean_within(self, begin: float, end: float) -> FloatArray:
        first, last = self.edges[1:-1].searchsorted(begin, "right"), self.edges[1:-1].searchsorted(end)
        if first >= last and not self.is_interpolated:
            return self.values[:, first]
        columns, edges = np.arange(first, last + 1), self.edges[first : last + 2]
        times = np.concatenate([[begin], edges[1:-1], [end]])
        values = self.values[:, columns]
        if self.is_interpolated:
            way = ((times[:-1] + times[1:]) / 2 - edges[:-1]) / np.maximum(np.diff(edges), 1e-9)
            values = values + way * (self.values.take(columns + 1, axis=1, mode="wrap") - values)
        return (values * (np.diff(times) / (end - begin))).sum(axis=1)


def _day_in(year: int, local: float) -> int:
    """The days from New Year to the same date in `year`. If that has no 29 February, the 28th is taken."""
    today = date(1970, 1, 1) + timedelta(local // DAY)
    day = 28 if (today.month, today.day, year) == (2, 29, _YEARS[365]) else today.day
    return (date(year, today.month, day) - date(year, 1, 1)).days
