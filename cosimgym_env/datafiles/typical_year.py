"""Rows that are of no particular year: their dates have none, or each month comes from another."""

from calendar import isleap
from dataclasses import replace

import numpy as np

from cosimgym_env.datafiles.reading.stamps import NO_YEAR, to_midnight
from cosimgym_env.datafiles.table import Array, Table
from cosimgym_env.model_api.clock import DAY

_MAX_ROWS = 600_000  # a year of minutes


def recognise(table: Table) -> Table:
    """The table with its rows in one year if it is a typical year, and otherwise as it is."""
    wall = table.wall
    if not 1 < len(wall) <= _MAX_ROWS:
        return table
    has_no_year = _year(wall[0]) == NO_YEAR
    jumps = np.abs(np.diff(wall)) > 300 * DAY
    if not has_no_year and not jumps.any():
        return table
    moved = into_one_year(wall)
    steps = np.diff(moved)
    # Where times end their interval, a month's last row is at the next one's first midnight.
    joins_months = _month(moved[:-1] - 1) != _month(moved[1:])
    if not has_no_year and not ((steps > 0).all() and (joins_months & (steps < 3 * DAY))[jumps].all()):
        return table
    return replace(table, wall=moved, metadata=replace(table.metadata, is_typical_year=True))


def into_one_year(wall: Array) -> Array:
    """The same dates and times in 2001, or in 2000 if there is a 29 February."""
    # Unless the rows begin at midnight, a midnight ends the day before.
    days = ((wall - (1 if wall[0] % DAY else 0)) // DAY).astype(np.int64)
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    month, day = months.astype(np.int64) % 12 + 1, (dates - months).astype(np.int64) + 1
    year = 2000 if ((month == 2) & (day == 29)).any() else 2001
    return to_midnight(np.full(len(wall), year), month, day) + (wall - days * DAY)


def near(wall: Array, timestamp: float) -> Array:
    """A typical year moved to the nearest year of the same length, whose clock changes then apply."""
    own, wanted = _year(wall[0]), _year(timestamp)
    alike = [year for year in range(wanted - 4, wanted + 5) if isleap(year) == isleap(own)]
    years = np.array([own, min(alike, key=lambda year: abs(year - wanted))])
    return wall + np.diff(to_midnight(years, np.ones(2), np.ones(2)))


def _month(wall: Array) -> Array:
    return wall.astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")


def _year(timestamp: float) -> int:
    return int(np.datetime64(int(timestamp), "s").astype("datetime64[Y]").astype(int)) + 1970
