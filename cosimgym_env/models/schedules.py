"""Sources that are a function of time alone, and so can be forecast exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cosimgym_env.model_api import Clock, Port, Setting, Source
from cosimgym_env.model_api.arrays import FloatOrArray, IntOrArray
from cosimgym_env.model_api.elementwise import cos, plain, sin, whole
from cosimgym_env.model_api.quantities import Finite, Hour

_DAY = 86400
_WEEK = 7 * _DAY
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
_GREGORIAN_CYCLE = 146097  # days after which the calendar repeats

DayPrices = Annotated[dict[Hour, Finite], Field(min_length=1)]


def _weekday(day: IntOrArray) -> IntOrArray:
    return (day + _FIRST_WEEKDAY) % 7


@cache
def _days_of_year() -> NDArray[np.int64]:
    days = np.arange(_GREGORIAN_CYCLE).astype("datetime64[D]")
    return (days - days.astype("datetime64[Y]")).astype(np.int64) + 1


# Functions of the days since 1970 and the hour, one for each output.
_CALENDAR: dict[str, Callable[[IntOrArray, FloatOrArray], Any]] = {
    "hour": lambda day, hour: hour,
    "hour_sin": lambda day, hour: sin(hour * (math.tau / 24)),
    "hour_cos": lambda day, hour: cos(hour * (math.tau / 24)),
    "weekday": lambda day, hour: _weekday(day),
    "weekend": lambda day, hour: _weekday(day) >= 5,
    "day_of_year": lambda day, hour: plain(_days_of_year()[day % _GREGORIAN_CYCLE]),
}


def _day_and_hour(clock: Clock) -> tuple[IntOrArray, FloatOrArray]:
    seconds = clock.local
    day = whole(seconds) // _DAY
    return day, (seconds - day * _DAY) / 3600


@dataclass
class Calendar(Source):
    """The local time of day, of the week and of the year at which each step begins."""

    outputs = {
        "hour": Port("1", 0, 24, known_ahead=True, description="time of day, with its fraction"),
        "hour_sin": Port("1", -1, 1, known_ahead=True, description="1 at 06:00, -1 at 18:00"),
        "hour_cos": Port("1", -1, 1, known_ahead=True, description="1 at midnight, -1 at noon"),
        "weekday": Port("1", 0, 6, known_ahead=True, type="integer", description="0 on Monday"),
        "weekend": Port("1", 0, 1, known_ahead=True, type="boolean", description="Saturday or Sunday"),
        "day_of_year": Port("1", 1, 366, known_ahead=True, type="integer", description="1 on 1 January"),
        "elapsed": Port("h", 0, 1e8, known_ahead=True, description="since the episode began"),
    }

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        return clock.elapsed / 3600 if output == "elapsed" else _CALENDAR[output](*_day_and_hour(clock))


@dataclass
class Tariff(Source):
    """A time-of-use electricity price, by local hour and optionally by weekend."""

    #: The price of a kWh from each hour on. The last one holds past midnight, until the first.
    prices: DayPrices = field(default_factory=lambda: {7: 0.25, 17: 0.50, 21: 0.25, 23: 0.15})
    weekend_prices: DayPrices | None = None
    currency: str = "EUR"

    def prepare(self, setting: Setting) -> None:
        weekend = self.weekend_prices or self.prices
        every_price = [*self.prices.values(), *weekend.values()]
        low, high = min(0, *every_price), max(1, *every_price)
        self.outputs = {
            "price": Port(f"{self.currency}/kWh", low, high, known_ahead=True, description="mean of the step")
        }
        self._table = _mean_prices(_changes_in_week(self.prices, weekend), setting.dt)

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        return plain(self._table[whole(clock.local) % _WEEK])


def _changes_in_week(workday: DayPrices, weekend: DayPrices) -> tuple[tuple[int, float], ...]:
    """Each second at which a price begins, and that price, in the first week of 1970."""
    changes = {}
    for day in range(7):
        prices = weekend if _weekday(day) >= 5 else workday
        changes[day * _DAY] = prices[max(prices)]
        changes |= {day * _DAY + int(hour * 3600 + 0.5): prices[hour] for hour in sorted(prices)}
    return tuple(changes.items())


@lru_cache(maxsize=16)
def _mean_prices(changes: tuple[tuple[int, float], ...], dt: float) -> NDArray[np.float64]:
    """The mean price of a step that begins at each second of the week."""
    starts, prices = map(np.array, zip(*changes, strict=True))
    lengths = np.diff(starts, append=_WEEK)
    table = np.repeat(prices.astype(float), lengths)
    weeks, rest = divmod(dt, _WEEK)
    if weeks:
        return (weeks * (prices @ lengths) + rest * _mean_prices(changes, rest)) / dt
    # Correcting only the steps that span a change leaves the others at exactly their price.
    for start, jump in zip(starts, prices - np.roll(prices, 1), strict=True):
        before = np.arange(1, math.ceil(dt))
        table[start - before] += jump * (1 - before / dt)
    return table
