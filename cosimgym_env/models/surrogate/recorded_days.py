"""The outputs that no action affects, such as the weather that a simulator reads by itself.

A surrogate replays them from the days of its data. An MPC forecasts them from their usual course in that
season, and from how far they have lately been from it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.models.surrogate.dynamics import Numbers

_DAYS_OF_A_YEAR = 365.25
_DAYS_IN_A_MEAN = 10
#: It is added to the distance from a day of another kind, which then counts only if there is no other.
_OTHER_KIND = 1e4


@dataclass(frozen=True)
class RecordedDays:
    names: list[str]
    #: Local days since 1970.
    days: list[int]
    #: Days by times of day by instances by outputs.
    values: Numbers
    #: For each output, whether workdays, Saturdays and Sundays differ.
    by_weekday: list[bool]
    #: For each lead, from the latest and the smoothed deviation to the coming one: leads by 2 by outputs.
    persistence: Numbers
    #: The share by which the smoothed deviation follows the latest in one step.
    rate: float

    def replayed(self, local: FloatArray) -> FloatArray:
        """At those local times, whose last axis is the instances. A like day stands in for a missing one."""
        days, positions = np.unique(local // DAY, return_inverse=True)
        is_same = days[:, None] == self._days
        distances = days_apart(days[:, None], self._days) + self._kind_distances(days) * any(self.by_weekday)
        nearest = (distances - is_same).argmin(axis=1)
        return self._at(self.values, nearest[positions.reshape(local.shape)], local)

    def usual(self, local: FloatArray) -> FloatArray:
        """The mean over other days of that season."""
        days, positions = np.unique(local // DAY, return_inverse=True)
        table = np.stack([self._usual_day(int(day)) for day in days])
        return self._at(table, positions.reshape(local.shape), local)

    def forecast(self, local: FloatArray, deviations: FloatArray) -> FloatArray:
        """For the coming steps, along the first axis. `deviations` end in the axes of `persistence`."""
        leads = np.minimum(np.arange(len(local)), len(self.persistence) - 1)
        values = self.usual(local) + (self.persistence[leads, None, None] * deviations).sum(axis=-2)
        low, high = (self._at(each, np.zeros(local.shape, np.intp), local) for each in self._range)
        return np.clip(values, low, high)

    def followed(self, deviations: FloatArray, values: FloatArray, local: FloatArray) -> FloatArray:
        """The latest and the smoothed deviation after those values."""
        rates = np.array([[1.0], [self.rate]])
        return deviations + rates * ((values - self.usual(local))[..., None, :] - deviations)

    @cached_property
    def _usual(self) -> dict[int, FloatArray]:
        """Of the days that have been asked for."""
        return {}

    @cached_property
    def _days(self) -> FloatArray:
        return np.array(self.days, float)

    @cached_property
    def _range(self) -> tuple[FloatArray, FloatArray]:
        """By time of day, so that the sun stays down at night. It never crosses 0 if the data do not."""
        low, high = self.values.min(axis=0, keepdims=True), self.values.max(axis=0, keepdims=True)
        room = (high - low) / 4 * ~np.array(self.by_weekday, bool)
        return np.where(low.min(axis=1) < 0, low - room, np.maximum(low - room, 0.0)), high + room

    def _usual_day(self, day: int) -> FloatArray:
        if day not in self._usual:
            apart = days_apart(day, self._days) + 2 * _OTHER_KIND * (self._days == day)
            shares = []
            for distances in (apart, apart + self._kind_distances(np.array([day]))[0]):
                nearest = np.sort(distances)[:_DAYS_IN_A_MEAN] - distances.min()
                weights = np.exp((distances.min() - distances) / max(nearest[nearest < 366].max(), 1.0))
                shares.append(weights / weights.sum())
            # A schedule takes the median, which a holiday does not move.
            order = self.values.argsort(axis=0, kind="stable")
            middle = (shares[1][order].cumsum(axis=0) >= 0.5).argmax(axis=0)[None]
            median = np.take_along_axis(self.values, np.take_along_axis(order, middle, 0), 0)[0]
            self._usual[day] = np.where(self.by_weekday, median, np.tensordot(shares[0], self.values, 1))
        return self._usual[day]

    def _kind_distances(self, days: FloatArray) -> FloatArray:
        distances: FloatArray = _OTHER_KIND * (kind_of_day(days[:, None]) != kind_of_day(self._days))
        return distances

    def _at(self, table: FloatArray, rows: NDArray[np.intp], local: FloatArray) -> FloatArray:
        instances = np.arange(local.shape[-1]) % table.shape[2]
        return table[rows, time_of_day(local, table.shape[1]), instances]


def kind_of_day(days: FloatArray) -> FloatArray:
    """For days since 1970, one number for workdays, one for Saturdays and one for Sundays."""
    return np.maximum((days + 3) % 7, 4)


def days_to_sunday(days: FloatArray) -> FloatArray:
    return (3 - days) % 7


def time_of_day(local: FloatArray, slots: int) -> NDArray[np.intp]:
    """In which of so many parts of the day each time lies."""
    return (local % DAY * slots / DAY + 1e-6).astype(np.intp) % slots


def days_apart(first: FloatArray | float, second: FloatArray) -> FloatArray:
    """In the course of a year."""
    return abs((first - second + _DAYS_OF_A_YEAR / 2) % _DAYS_OF_A_YEAR - _DAYS_OF_A_YEAR / 2)
