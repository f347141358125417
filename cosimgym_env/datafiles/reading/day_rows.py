"""Tables with a row for each day and a column for each interval, turned into one series."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cosimgym_env.datafiles.reading import series
from cosimgym_env.datafiles.reading.numbering import length_of_intervals
from cosimgym_env.datafiles.table import Array, ReadOptions, Table
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api.clock import DAY

#: The name of the series.
VALUE = "value"
# The hour that occurs twice in autumn may have two columns, such as 3A and 3B.
_CLOCK = re.compile(
    r"(?P<before>\D*?)(?P<hour>\d\d?)[:h](?P<minute>\d\d)(?::00)? ?(?P<half>[ap]m)?"
    r"(?P<until> ?(?:[-\u2013]|to) ?\d\d?[:h]\d\d(?::\d\d)? ?(?:[ap]m)?)? ?[ab]?(?P<after>\W\D*)?",
    re.IGNORECASE,
)
_HOURS = re.compile(r"(?P<before>\D*?)(?P<hour>\d\d?) ?(?P<until>[-\u2013] ?\d\d?)[ab]?(?P<after>\D*)", re.I)
_NUMBER = re.compile(r"(?P<before>\D*?)(?P<number>\d{1,4}(?:\.\d+)?)[ab]?(?P<after>\D*)", re.IGNORECASE)
_HOUR_WORD = re.compile(r"(?:h|he|hr|hour|hour[ _]?ending|hora|ora|stunde|heure|uur)[ _]?", re.IGNORECASE)


class DayColumns(NamedTuple):
    """The columns of a day's intervals, with the seconds from midnight at which each begins."""

    headers: list[str]
    begins: Array
    length: float
    #: The intervals are numbered, and not named by the clock.
    are_numbered: bool
    #: The names say that they are times. Plain numbers might be those of 24 houses.
    are_certain: bool


def find_intervals(headers: Sequence[str], options_say: bool | None) -> DayColumns | None:
    """`options_say` is the parameter `row_per_day`."""
    if options_say is False:
        return None
    for pattern in (_CLOCK, _HOURS, _NUMBER):
        alike: dict[tuple[str, str], list[re.Match[str]]] = defaultdict(list)
        for match in filter(None, map(pattern.fullmatch, headers)):
            alike[match["before"], match["after"]].append(match)
        matches = max(alike.values(), key=len, default=[])
        if len(matches) >= (2 if options_say else 12):
            found = _numbered(matches) if pattern is _NUMBER else _by_the_clock(matches)
            if found:
                return found
    return _in_their_order(headers)


def to_series(table: Table, options: ReadOptions) -> Table:
    """The table as it is, unless its rows are days and its columns their intervals."""
    are_days = len(table.wall) > 0 and not (table.wall % DAY).any()
    found = find_intervals(list(table.columns), options.row_per_day) if are_days else None
    if found is None:
        if options.row_per_day:
            raise ParameterError(
                "row_per_day",
                f"{table.name} needs a date in each row, and columns that are named by their times, such as "
                "00:30, or numbered through the day, such as 1 to 48. Rename them, or remove row_per_day",
            )
        return table
    if not (found.are_certain or options.row_per_day):
        raise ParameterError(
            "row_per_day",
            f"{table.name} has a row for each day, and the columns '{found.headers[0]}' to "
            f"'{found.headers[-1]}'. If they are the intervals of that day, give row_per_day: true. "
            "If each is a series of its own, give row_per_day: false",
        )
    _check_one_series(table, found.headers)
    values = np.stack([table.columns[header] for header in found.headers], axis=1)
    # The columns for the longer day of a clock change are empty on the others.
    is_extra = (found.begins >= DAY) | series.repeats(found.begins)
    rows, intervals = np.nonzero(~(np.isnan(values) & is_extra))
    others = {name: each[rows] for name, each in table.columns.items() if name not in (*found.headers, VALUE)}
    faults = {name: fault for name, fault in table.faults.items() if name in others}
    if faulty := [header for header in found.headers if header in table.faults]:
        faults[VALUE] = table.faults[faulty[0]]
    return replace(
        table,
        wall=table.wall[rows] + found.begins[intervals],
        offsets=None if table.offsets is None else table.offsets[rows],
        lines=table.lines[rows],
        columns={VALUE: values[rows, intervals], **others},
        faults=faults,
        labels={},
        durations=np.broadcast_to(found.length, len(rows)),
        counted=found.begins[intervals] if found.are_numbered else None,
        metadata=replace(table.metadata, timestamps="begin", start=None, has_day_rows=True),
    )


def _by_the_clock(matches: list[re.Match[str]]) -> DayColumns | None:
    def seconds(parts: dict[str, str | None]) -> int:
        hour = int(parts["hour"] or 0)
        if half := parts.get("half"):
            hour = hour % 12 + (12 if half.lower() == "pm" else 0)
        return hour * 3600 + int(parts.get("minute") or 0) * 60

    times = np.array([seconds(match.groupdict()) for match in matches], float)
    if len(np.unique(times)) < 2 or times.max() > DAY:
        return None
    length = float(np.median(np.diff(np.unique(times))))
    # A day whose last column is midnight names the ends of its intervals.
    if not matches[0]["until"] and times[0] and times[-1] % DAY == 0:
        times = (times - length) % DAY
    return DayColumns([match.string for match in matches], times, length, False, True)


def _numbered(matches: list[re.Match[str]]) -> DayColumns | None:
    """As 1 to 48, as the hours 0.5 to 24, or as the times 0030 to 2400."""
    numbers = np.array([float(match["number"]) for match in matches])
    distinct, positions = np.unique(numbers, return_inverse=True)
    length = length_of_intervals(len(distinct))
    if length is None:
        return None
    readings = (distinct * length, distinct * 3600, distinct // 100 * 3600 + distinct % 100 * 60)
    fitting = [each[0] < 1.01 * length and np.allclose(np.diff(each), length, 0.02) for each in readings]
    are_hours = length == 3600 and bool(_HOUR_WORD.fullmatch(matches[0]["before"]))
    headers = [match.string for match in matches]
    return DayColumns(headers, positions * length, length, fitting[0], are_hours) if any(fitting) else None


def _in_their_order(headers: Sequence[str]) -> DayColumns | None:
    """Names that differ only in their digits, and are as many as a day has intervals."""
    alike: dict[str, list[str]] = defaultdict(list)
    for header in headers:
        alike[re.sub(r"\d+", "0", header)].append(header)
    names = max(alike.values(), key=len, default=[])
    length = length_of_intervals(len(names))
    if length is None or length * len(names) != DAY:
        return None
    return DayColumns(names, np.arange(len(names)) * length, length, False, False)


def _check_one_series(table: Table, headers: list[str]) -> None:
    """Here, since a file of many customers would take much memory as one series."""
    if (repeats := series.repeats(table.wall)).any():
        other = int(repeats.argmax())
        one = int((table.wall == table.wall[other]).argmax())
        columns = {name: values for name, values in table.columns.items() if name not in headers}
        labelled = replace(table, columns=columns, metadata=replace(table.metadata, has_day_rows=True))
        if choice := series.advise_choice(labelled, one, other):
            raise ParameterError(
                "where",
                f"{table.place(other)} has the same day as {table.line_word} {table.lines[one]}. "
                f"Choose one series, as {choice}",
            )
