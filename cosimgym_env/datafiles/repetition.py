"""Repeat a file's rows over a span that they do not cover."""

from datetime import date, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from cosimgym_env.datafiles.table import Array
from cosimgym_env.datafiles.zones import localise
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import timezones
from cosimgym_env.model_api.clock import DAY

_MAX_ROWS = 20_000_000


class Intervals(NamedTuple):
    """In order of time, when each row of a table applies."""

    begins: Array
    ends: Array
    rows: Array

    def take(self, which: Array | slice, shift: Array | float = 0.0) -> "Intervals":
        begins, ends = self.begins[which], self.ends[which]
        if np.any(shift):
            begins, ends = begins + shift, ends + shift
        return Intervals(begins, ends, self.rows[which])


def end_to_end(data: Intervals, window: tuple[float, float], zone: tzinfo | None) -> Intervals:
    """Whole days on a zone's clock repeat by that clock, so that breakfast stays at seven in summer."""
    offsets = timezones.to_local(data.begins, zone) - data.begins
    length = data.ends[-1] - data.begins[0]
    first, last = (np.array(window) - data.begins[0]) // length
    turns = np.arange(first - 1, last + 2)
    _check_size(len(turns) * len(data.rows))
    which = np.tile(np.arange(len(data.rows)), len(turns))
    tiled = data.take(which, np.repeat(turns * length, len(data.rows)))
    if zone is None or length % DAY or np.ptp(offsets):
        return tiled
    begins, ends = (localise(times + offsets[0], zone) for times in (tiled.begins, tiled.ends))
    # Rows in a skipped hour land on those of the next, and give way to them.
    ends = np.minimum(ends, np.append(np.minimum.accumulate(begins[:0:-1])[::-1], np.inf))
    return Intervals(begins, ends, tiled.rows).take(ends > begins)


def yearly(data: Intervals, window: tuple[float, float]) -> Intervals:
    """Give each day the rows of the same date in the nearest year. 29 February falls back on the 28th."""
    # Days are cut where the data begins, so that a year in any zone consists of whole ones.
    cut = (data.begins[0] + DAY / 2) % DAY - DAY / 2
    days = ((data.begins - cut) // DAY).astype(int)
    have: dict[tuple[int, int], list[int]] = {}
    for day in np.unique(days).tolist():
        have.setdefault(_date(day), []).append(day)
    have.setdefault((2, 29), have.get((2, 28), []))

    # The file may end within a day, as with a closing row. Another year then has more of that date.
    last_day, has_part = int(days[-1]), data.ends[-1] < cut + (days[-1] + 1) * DAY - 1

    longest = (data.ends - data.begins).max()
    pieces, shifts = [np.empty(0, int)], [0.0]
    for day in range(int((window[0] - longest) // DAY) - 1, int(window[1] // DAY) + 2):
        if candidates := have.get(_date(day)):
            whole = [each for each in candidates if not (has_part and each == last_day)] or candidates
            copied = whole[np.abs(np.array(whole) - day).argmin()]
            piece, shift = np.arange(*np.searchsorted(days, [copied, copied + 1])), (day - copied) * DAY
            if day == last_day != copied:
                pieces.append(np.arange(days.searchsorted(day), len(days)))
                shifts.append(0.0)
                piece = piece[data.begins[piece] + shift >= data.ends[-1]]
            pieces.append(piece)
            shifts.append(shift)
    sizes = [len(piece) for piece in pieces]
    _check_size(sum(sizes))
    return data.take(np.concatenate(pieces), np.repeat(shifts, sizes))


def _date(day: int) -> tuple[int, int]:
    when = date(1970, 1, 1) + timedelta(day)
    return when.month, when.day


def _check_size(rows: int) -> None:
    if rows > _MAX_ROWS:
        raise ParameterError(
            "repeat",
            f"repeating the data over the scenario makes {rows:,} rows, and the limit is {_MAX_ROWS:,}. "
            "Shorten the scenario, or use coarser data",
        )
