"""The value of a step, from the rows of one column of a file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cosimgym_env.datafiles.table import Array
from cosimgym_env.datafiles.timeline import TOLERANCE, Timeline
from cosimgym_env.model_api.arrays import FloatOrArray

Method = Literal["hold", "interpolate", "average"]
_MAX_VALUES = 1_000_000


@dataclass(frozen=True)
class Resampler:
    """Each method gives the values of the steps that begin at `times`, from the column `variant`."""

    timeline: Timeline
    #: A row for each interval of the timeline.
    values: Array
    #: The values are those at the timestamps, and no means over their intervals.
    are_instants: bool = False
    #: The values are compass directions in degrees, so that 350 and 10 are close.
    are_directions: bool = False

    def method(self, name: Method | None) -> Callable[[FloatOrArray, Array], Array]:
        """Without a name, a step takes the mean of rows that are shorter than it."""
        if name:
            return {"hold": self.hold, "interpolate": self.interpolate, "average": self.average}[name]
        if np.all(self._is_short):
            return self.average
        return self._average_short_rows if np.any(self._is_short) else self._sample

    def hold(self, times: FloatOrArray, variant: Array) -> Array:
        return self.values[self.timeline.locate(times), variant]

    def average(self, times: FloatOrArray, variant: Array) -> Array:
        if np.ndim(times) > np.ndim(variant) and self._is_too_much(np.asarray(times), variant):
            return np.concatenate([self.average(half, variant) for half in np.array_split(times, 2)])
        intervals, shares = self.timeline.overlaps(times)
        if self.are_instants:
            middles = times + self.timeline.setting.dt * (shares.cumsum(axis=0) - shares / 2)
            values = self._line(self.timeline.stamps, middles, variant)
        else:
            values = self.values[intervals, variant]
        # Summing differences keeps a constant exact, and so within its bounds.
        differences = values - values[0]
        if not self.are_directions:
            return values[0] + (differences * shares).sum(axis=0)
        mean = (np.exp(1j * np.radians(differences)) * shares).sum(axis=0)
        return _on_compass(values[0] + np.angle(mean, deg=True))

    def interpolate(self, times: FloatOrArray, variant: Array) -> Array:
        if self.timeline.table.is_weather and not self.are_instants:
            # A mean belongs to the middle of its interval, and so does the step's.
            return self._line(self.timeline.middles, times + self.timeline.setting.dt / 2, variant)
        return self._line(self.timeline.stamps, times, variant)

    def _is_too_much(self, times: Array, variant: Array) -> bool:
        """Whether the rows of these steps take too much memory at once."""
        rows = self.timeline.locate(times + self.timeline.setting.dt) - self.timeline.locate(times)
        return len(times) > 3 and rows.max() * np.broadcast(times, variant).size > _MAX_VALUES

    def _sample(self, times: FloatOrArray, variant: Array) -> Array:
        return self.interpolate(times, variant) if self.are_instants else self.hold(times, variant)

    def _average_short_rows(self, times: FloatOrArray, variant: Array) -> Array:
        timeline = self.timeline
        first, last = timeline.locate(times), timeline.locate(times + timeline.setting.dt - 2 * TOLERANCE)
        has_short_rows = self._is_short[first] | self._is_short[last]
        return np.where(has_short_rows, self.average(times, variant), self._sample(times, variant))

    def _line(self, knots: Array, times: FloatOrArray, variant: Array) -> Array:
        after = np.minimum(knots.searchsorted(times, side="right"), len(knots) - 1)
        before = np.maximum(after - 1, 0)
        length = np.where(after > before, knots[after] - knots[before], np.inf)
        share = np.clip((times - knots[before]) / length, 0, 1)
        start, end = self.values[before, variant], self.values[after, variant]
        if self.are_directions:
            return _on_compass(start + ((end - start + 180) % 360 - 180) * share)
        return np.clip(start * (1 - share) + end * share, np.minimum(start, end), np.maximum(start, end))

    @cached_property
    def _is_short(self) -> Array:
        return np.less(self.timeline.resolution, self.timeline.setting.dt)


def _on_compass(degrees: Array) -> Array:
    degrees = np.round(degrees, 10)
    return np.where((degrees < 0) | (degrees > 360), degrees % 360, degrees)
