"""From the readings of a running total, such as a meter's, to its increase per hour."""

from typing import Literal

import numpy as np

from cosimgym_env.datafiles.table import Array
from cosimgym_env.datafiles.timeline import NO_ROW, Timeline
from cosimgym_env.errors import ParameterError

#: A total that only rises, one that starts again from 0, or one that also runs backwards.
RunningTotal = Literal[True, "restarts", "net"]


def rates(timeline: Timeline, column: str, kind: RunningTotal, fill: str | float | None) -> Array:
    """The rate in each interval. Across a gap the increase is known, and so is spread evenly."""
    assert timeline.readings
    (times, rows), table = timeline.readings, timeline.table
    totals = table.column(column)[rows]
    known = np.flatnonzero(~np.isnan(totals))
    rises = np.diff(totals[known])
    if kind == "restarts":
        rises = np.where(rises < 0, totals[known[1:]], rises)

    place = np.zeros(len(table.wall), np.intp)
    place[rows] = np.arange(len(rows))
    # An interval is numbered as the reading at its begin. That of a gap follows from the rows around it.
    has_row = timeline.rows != NO_ROW
    number = place[timeline.rows] - (timeline.position == "end")
    every = np.arange(len(number))
    before = np.maximum.accumulate(np.where(has_row, every, 0))
    after = np.minimum.accumulate(np.where(has_row, every, len(every) - 1)[::-1])[::-1]
    is_between = has_row[before] & has_row[after] & (number[after] == number[before] + 1)
    number = np.where(
        has_row, number, np.where(is_between, number[after if timeline.position == "end" else before], -1)
    )
    pair = known.searchsorted(number, side="right") - 1
    values = np.append(rises / np.diff(times[known]) * 3600, np.nan)[pair]

    if kind is True and (falls := (values < 0) & timeline.needed).any():
        earlier, later = known[pair[falls.argmax()] :][:2]
        raise ParameterError(
            "columns",
            f"{table.place(rows[later])}: the total in column '{column}' falls from {totals[earlier]:.12g} "
            f"to {totals[later]:.12g}. If it starts again from 0, give running_total: restarts. If it can "
            "run backwards, give running_total: net. If a reading is wrong, remove it, and fill the gap",
        )
    if fill is None:
        is_read = has_row & (np.append(np.diff(known), 0)[pair] == 1)
        if (gaps := ~is_read & timeline.needed).any():
            fix = "To spread the increase evenly over gaps, give fill: interpolate"
            raise ParameterError("fill", timeline.describe_gap(column, gaps, fix))
    return timeline.filled(values, column, fill)
