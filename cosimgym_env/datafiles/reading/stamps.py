"""Timestamps as people write them, to seconds on the file's clock and offsets from UTC.

Cells that differ only in their digits have the same layout. Each layout is matched once, and then the
digits of all its cells are read as arrays.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cosimgym_env.datafiles.reading.numbers import parse_numbers
from cosimgym_env.datafiles.reading.zone_names import HOURS_AHEAD
from cosimgym_env.datafiles.table import Array
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api.clock import DAY

#: The year of dates that have none. It has a 29 February.
NO_YEAR = 1904
_FLAGS = re.IGNORECASE | re.ASCII
_LONGEST_CELL = 100
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month_name>{'|'.join(_MONTHS)})[a-z]*\.?"
_DATES = [
    re.compile(rf"\s*(?:[a-z]+,? )??{pattern}", _FLAGS)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d(?!:))",
        rf"(?P<day>\d\d?)\.?[- ]{_MONTH}[- ](?P<year>\d{{4}}|\d\d(?!:))",
        rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=[:T]\d{4})",
        r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)\.?(?= +\d\d?:\d\d)",
    )
]
DATE = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", date.pattern) for date in _DATES), _FLAGS)

_CLOCK = (
    r"[T_,: ]*(?:(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?)?"
    rf"\s*(?P<half>[ap]m)?\s*(?:\(?(?P<zone>{'|'.join(HOURS_AHEAD)})\b(?!/)\)?)?"
)
_OFFSET = r"(?:\s?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
_TIME, _TIME_AND_OFFSET = re.compile(_CLOCK, _FLAGS), re.compile(_CLOCK + _OFFSET, _FLAGS)
_UNTIL = re.compile(r"\s*(?:[-/\u2013\u2014]|to\b|bis\b)\s*", _FLAGS)
_REST = re.compile(r"\s*(?:\(\w+/\w+\)|DST)?\s*")
_USUAL_FORMAT = re.compile(
    r"\s*(?:%[dm][-/.]%[dm](?:[-/.]%[Yy])?|%Y[-/.]%m[-/.]%d)(?:[ T]+%[HI]:%M(?::%S)?(?: %p)?)?"
)


class Stamps(NamedTuple):
    """Each is NaN where a cell does not give it."""

    wall: Array
    offsets: Array
    #: Of ranges such as 06:00-07:00, in seconds.
    durations: Array
    #: The seconds since midnight, where hours or intervals are numbered.
    counted: Array


class _Moment(NamedTuple):
    """Where in a layout the parts of one time are. The end of a range may have no date."""

    date: re.Match[str] | None
    time: re.Match[str]


def is_usual(time_format: str | None) -> bool:
    """Whether it says no more than the order of day and month."""
    return not time_format or bool(_USUAL_FORMAT.fullmatch(time_format))


def is_stamp(cell: str) -> bool:
    return _match_layout(cell, dash_is_range=False) is not None


class StampParser:
    """Reads the timestamps of one column. `scan` gives all its cells, for what one cell leaves open."""

    def __init__(
        self, name: str, scan: Callable[[], Iterator[Sequence[str]]], time_format: str | None = None
    ) -> None:
        self._name, self._scan, self._format = name, scan, time_format
        #: The abbreviations of zones that cells have named so far.
        self.zone_names: set[str] = set()
        self.has_seen_24_00 = False

    def parse(self, cells: Sequence[str]) -> Stamps:
        stamps = Stamps(*np.full((4, len(cells)), np.nan))
        if self._format in ("unix", "unix_ms", "excel"):
            _read_counts(cells, self._format, stamps)
        elif self._format and not is_usual(self._format):
            _read_formatted([cell.strip() for cell in cells], self._format, stamps)
        else:
            for layout, rows, digits in _by_layout(cells):
                moments = _match_layout(layout, dash_is_range=False)
                if moments and moments[0].time.groupdict().get("sign") == "-" and self._dash_is_range:
                    moments = _match_layout(layout, dash_is_range=True)
                if moments:
                    self._read_layout(moments, digits, stamps, rows)
        return stamps

    def _read_layout(self, moments: list[_Moment], digits: Array, stamps: Stamps, rows: Array) -> None:
        begin = moments[0]
        midnight = self._midnight(begin.date, digits)
        stamps.wall[rows] = midnight + _time_of_day(begin.time, digits)
        self.has_seen_24_00 |= bool((stamps.wall[rows] - midnight == DAY).any())
        stamps.offsets[rows] = _offset(begin.time, digits)
        if begin.time["zone"]:
            self.zone_names.add(begin.time["zone"].upper())
        if len(moments) == 2:
            end = moments[1]
            midnight = self._midnight(end.date, digits) if end.date else midnight
            durations = midnight + _time_of_day(end.time, digits) - stamps.wall[rows]
            durations -= np.nan_to_num(_offset(end.time, digits) - stamps.offsets[rows])
            stamps.durations[rows] = durations if end.date else durations % DAY

    def _midnight(self, date: re.Match[str] | None, digits: Array) -> Array:
        assert date is not None
        parts = date.groupdict()
        year = _number(date, "year", digits) if "year" in parts else np.full(len(digits), NO_YEAR)
        if len(parts.get("year", "")) == 2:
            year += np.where(year < 69, 2000, 1900)
        if "first" in parts:
            month, day = _number(date, "first", digits), _number(date, "second", digits)
            if (month != day).any() and self._day_is_first:
                month, day = day, month
        elif "month_name" in parts:
            month = np.full(len(digits), _MONTHS.index(parts["month_name"].lower()) + 1)
            day = _number(date, "day", digits)
        else:
            month, day = _number(date, "month", digits), _number(date, "day", digits)
        return to_midnight(year, month, day)

    @cached_property
    def _day_is_first(self) -> bool:
        if self._format and "%Y" not in self._format[:3]:
            return self._format.strip().startswith("%d")
        pattern = re.compile(r"^\s*(?:[a-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\b([-/.]\d+)?", _FLAGS | re.MULTILINE)
        unclear = ""
        for cells in self._scan():
            dates = list(dict.fromkeys(pattern.findall("\n".join(filter(DATE.match, cells)))))
            if any(int(first) > 12 or mark == "." for first, mark, _, _ in dates):
                return True
            if any(int(second) > 12 for _, _, second, _ in dates):
                return False
            unclear = unclear or next(("".join(date) for date in dates if int(date[0]) != int(date[2])), "")
        raise ParameterError(
            "time_format",
            f"in {self._name}, the date {unclear} may have its day or its month first. Say which with "
            "time_format: '%d/%m/%Y %H:%M' or time_format: '%m/%d/%Y %H:%M'",
        )

    @cached_property
    def _dash_is_range(self) -> bool:
        """In 06:00-07:00, the end of a range moves with its begin, and a UTC offset does not."""
        pattern = re.compile(r"[T ](\d\d?)(?::(\d\d))?(?::\d\d)? ?-(\d\d?)(?::?(\d\d))?\s*$", re.MULTILINE)
        pairs: set[tuple[int, int]] = set()
        for cells in self._scan():
            for parts in set(pattern.findall("\n".join(cells))):
                hour, minute, end_hour, end_minute = (int(part or 0) for part in parts)
                pairs.add((hour * 60 + minute, end_hour * 60 + end_minute))
            if len(pairs) != 1:
                break
        lengths = [(end - begin) % 1440 for begin, end in pairs]
        is_regular = len(pairs) > 1 and max(map(lengths.count, lengths)) > len(pairs) / 2
        return is_regular or any(end > 12 * 60 for _, end in pairs)


def to_midnight(year: Array, month: Array, day: Array) -> Array:
    """Seconds since 1970 at which each date begins, or NaN if there is no such date."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64)
    first, following = (
        (months + later).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) for later in (0, 1)
    )
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (year >= 1)
    return np.where(exists, (first + day - 1) * float(DAY), np.nan)


def _by_layout(cells: Sequence[str]) -> Iterator[tuple[str, Array, Array]]:
    """Each layout with zeros for its digits, its rows, and their digits by position."""
    width = min(max(map(len, cells), default=0), _LONGEST_CELL)
    if not width:
        return
    characters = np.array(cells, f"U{width}").view(np.uint32).reshape(len(cells), width)
    digits = characters - ord("0")
    layouts = np.where(digits < 10, np.uint32(ord("0")), characters)
    if (layouts == layouts[0]).all():
        groups = [np.arange(len(cells))]
    else:
        which = np.unique(layouts.view(f"U{width}")[:, 0], return_inverse=True)[1]
        groups = np.split(which.argsort(kind="stable"), np.bincount(which).cumsum()[:-1])
    for rows in groups:
        layout = str(layouts[rows[0]].view(f"U{width}")[0])
        yield re.sub("[\xa0\u202f]", " ", layout), rows, digits[rows]


def _match_layout(text: str, dash_is_range: bool) -> list[_Moment] | None:
    """One moment, or the two of a range."""
    date = _match_date(text, 0)
    if not date:
        return None
    for pattern in [_TIME] if dash_is_range else [_TIME_AND_OFFSET, _TIME]:
        time = pattern.match(text, date.end())
        if time and _REST.fullmatch(text, time.end()):
            return [_Moment(date, time)]
        if time and (until := _UNTIL.match(text, time.end())):
            end_date = _match_date(text, until.end())
            end = _TIME_AND_OFFSET.match(text, (end_date or until).end())
            if end and (end_date or end["hour"]) and _REST.fullmatch(text, end.end()):
                return [_Moment(date, time), _Moment(end_date, end)]
    return None


def _match_date(text: str, start: int) -> re.Match[str] | None:
    return next(filter(None, (pattern.match(text, start) for pattern in _DATES)), None)


def _number(match: re.Match[str], group: str, digits: Array) -> Array:
    """Zero for a group that is not there."""
    number = np.zeros(len(digits))
    for position in range(*match.span(group)):
        number = number * 10 + digits[:, position]
    return number


def _time_of_day(time: re.Match[str], digits: Array) -> Array:
    hour, minute, second = (_number(time, part, digits) for part in ("hour", "minute", "second"))
    if time["fraction"]:
        second += _number(time, "fraction", digits) / 10 ** len(time["fraction"])
    if time["half"]:
        hour = hour % 12 + (12 if time["half"].lower() == "pm" else 0)
    seconds = hour * 3600 + minute * 60 + second
    # 24:00 is how meters end a day.
    return np.where((seconds <= DAY) & (minute < 60) & (second <= 60), seconds, np.nan)


def _offset(time: re.Match[str], digits: Array) -> Array | float:
    if time.groupdict().get("sign"):
        ahead = _number(time, "hours", digits) * 3600 + _number(time, "minutes", digits) * 60
        return ahead if time["sign"] == "+" else -ahead
    return HOURS_AHEAD[time["zone"].upper()] * 3600.0 if time["zone"] else np.nan


def _read_counts(cells: Sequence[str], time_format: str, stamps: Stamps) -> None:
    """Seconds or milliseconds since 1970 in UTC, or a spreadsheet's days since 1900 on the local clock."""
    counts = parse_numbers([cell.replace(",", ".") for cell in cells], ".", ())[0]
    if time_format == "excel":
        seconds = np.round((counts - 25569) * DAY)
    else:
        seconds = counts / 1000 if time_format == "unix_ms" else counts
        stamps.offsets[:] = 0
    stamps.wall[:] = np.where(np.abs(seconds) < 1e10, seconds, np.nan)


def _read_formatted(cells: list[str], time_format: str, stamps: Stamps) -> None:
    import pandas as pd

    if re.search("%[mbBj]", time_format) and not re.search("%[Yy]", time_format):
        cells, time_format = [f"{NO_YEAR} {cell}" for cell in cells], f"%Y {time_format}"

    def seconds(texts: list[str], pattern: str) -> Array:
        try:
            times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True).tz_localize(None)
        except (ValueError, re.error) as error:
            raise ParameterError("time_format", f"{error}; write one such as '%d/%m/%Y %H:%M'") from error
        return (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")

    stamps.wall[:] = seconds(cells, time_format)
    failed = np.flatnonzero(np.isnan(stamps.wall))
    if len(failed) and "%H" in time_format:  # strptime knows no 24:00
        stamps.wall[failed] = seconds([cells[row] for row in failed], time_format.replace("%H", "24")) + DAY
    if "%z" in time_format.lower():
        stamps.offsets[:] = 0
