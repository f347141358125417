"""Files without timestamps, whose rows count from the parameter `start`."""

import re
from collections.abc import Sequence

import numpy as np

from cosimgym_env.datafiles.reading import day_rows
from cosimgym_env.datafiles.reading.numbers import parse_numbers, to_number
from cosimgym_env.datafiles.reading.preamble import Preamble
from cosimgym_env.datafiles.reading.sheet import Chunk, Sheet
from cosimgym_env.datafiles.reading.stamps import DATE, Stamps
from cosimgym_env.datafiles.table import Array, Metadata, ReadOptions
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import timezones

#: The values of `time_format` for a column that counts the time since `start`.
ELAPSED = {"seconds": 1, "minutes": 60, "hours": 3600}
_TOTAL = re.compile(r"\s*(?:total|sum|summe|mean|average)\b", re.IGNORECASE)


class CountedTimes:
    """The rows are an `interval` apart, or one column has the time since the start."""

    def __init__(self, sheet: Sheet, options: ReadOptions, preamble: Preamble) -> None:
        self._sheet, self._options, self._preamble = sheet, options, preamble
        self._unit = ELAPSED.get(options.time_format or "")
        _check(sheet, options, self._unit is not None)
        assert options.start
        self._start = timezones.to_timestamp(options.start.replace(tzinfo=None))
        self._offset = np.nan if (ahead := options.start.utcoffset()) is None else ahead.total_seconds()
        named = [sheet.find(header, "time_column") for header in options.time_column]
        self.used = (named[:1] or [0]) if self._unit else []
        self._count = 0
        self._doubtful_line: int | None = None

    def cells(self, chunk: Chunk) -> Sequence[str]:
        return chunk.text(self.used[0]) if self.used else [""] * len(chunk.lines)

    def parse(self, chunk: Chunk, cells: Sequence[str]) -> Stamps:
        if self._unit:
            elapsed = parse_numbers([cell.replace(",", ".") for cell in cells], ".", ())[0] * self._unit
        else:
            is_data = self._find_data(chunk)
            elapsed = np.where(is_data, self._count + is_data.cumsum() - 1, np.nan) * self._options.interval
            self._count += int(is_data.sum())
        return Stamps(
            self._start + elapsed, np.full(len(cells), self._offset), *np.full((2, len(cells)), np.nan)
        )

    def metadata(self, wall: Array) -> Metadata:
        return Metadata(site=self._preamble.site(), zones=self._preamble.zones(""), start=self._start)

    def _find_data(self, chunk: Chunk) -> Array:
        """Units above the data and notes below it take no time. Any other row without a number might."""
        has_number, has_word, has_gap = np.zeros((3, len(chunk.lines)), bool)
        for at, cells in enumerate(chunk.columns):
            is_filled = np.ones(len(cells), bool)
            if not isinstance(cells, np.ndarray):
                is_filled = np.array([bool(cell.strip()) for cell in cells])
                cells = [cell.replace(",", "") for cell in chunk.text(at)]
            values, is_word = parse_numbers(cells, ".", self._options.missing_values)
            has_number |= np.isfinite(values)
            has_word |= is_word
            has_gap |= np.isnan(values) & is_filled
        is_data = has_number | (has_gap & ~has_word)
        if not isinstance(chunk.columns[0], np.ndarray):
            is_data &= [not _TOTAL.match(cell) for cell in chunk.columns[0]]
        is_doubtful = ~is_data & (~has_word | (is_data.cumsum() + self._count > 0))
        if self._doubtful_line is None and is_doubtful.any():
            self._doubtful_line = int(chunk.lines[is_doubtful.argmax()])
        if self._doubtful_line and (chunk.lines[is_data] > self._doubtful_line).any():
            raise ParameterError(
                "path",
                f"{self._sheet.place(self._doubtful_line)} holds no values, and no times tell whether a row "
                "is missing. If so, write NaN there and give a fill. If not, remove it",
            )
        return is_data


def _check(sheet: Sheet, options: ReadOptions, has_elapsed: bool) -> None:
    if options.start is None:
        raise ParameterError(
            "start", f"give the time from which the {options.time_format} count, as start: 2024-01-01T00:00"
        )
    for header, cells in zip(sheet.header, sheet.sample, strict=True):
        if len(set(filter(DATE.match, cells))) > 1:
            raise ParameterError("start", f"{sheet.name} has its times in column '{header}'; remove start")
    if has_elapsed and options.interval:
        raise ParameterError("interval", f"the {options.time_format} say when each row is; remove interval")
    if not has_elapsed and (options.time_column or options.time_format):
        raise ParameterError(
            "time_format", "with start, a column of times needs time_format: seconds, minutes or hours"
        )
    if not has_elapsed and not options.interval:
        raise ParameterError("interval", "give the time from one row to the next, as interval: 1h")


def without_times(sheet: Sheet) -> ParameterError:
    """The error for a file in which no column has dates, with what its numbers may mean."""
    problem = f"{sheet.name} has no column of times that can be read"
    if sum(bool(DATE.match(header)) for header in sheet.header) > 1:
        return ParameterError("path", f"{problem}, but dates in its header. Swap its rows and columns")
    if (found := day_rows.find_intervals(sheet.header, options_say=None)) and found.are_certain:
        return ParameterError(
            "start",
            f"{problem}. Its columns are the times of a day, so give the first row's date and a day for each "
            "row, as start: 2024-01-01 and interval: 1d. If the rows are series, also choose one by where",
        )
    evenly = (
        "its rows are evenly spaced, give the time of the first and their distance, as "
        "start: 2024-01-01T00:00 and interval: 1h"
    )
    for at, (header, cells) in enumerate(zip(sheet.header, sheet.sample, strict=True)):
        if advice := _advise_format(header, cells):
            named = f" and time_column: {header!r}" if at else ""
            return ParameterError(
                "time_format", f"{problem}. If column '{header}' has {advice}{named}. Otherwise, if {evenly}"
            )
    return ParameterError(
        "start", f"{problem}. If {evenly}. If it has times, give their time_column and time_format"
    )


def _advise_format(header: str, cells: list[str]) -> str | None:
    numbers = [number for number in map(to_number, cells) if number is not None]
    steps = np.diff(numbers)
    if not numbers or ((steps < 0).any() and (steps > 0).any()):
        return None
    written = f"{numbers[0]:.0f}"
    if pattern := re.fullmatch(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d((?:\d\d){0,3})", written):
        return f"dates, give time_format: '%Y%m%d{'%H%M%S'[: len(pattern[1])]}'"
    if 1e8 < numbers[0] < 1e10:
        return "seconds since 1970, give time_format: 'unix'"
    if 1e11 < numbers[0] < 1e13:
        return "milliseconds since 1970, give time_format: 'unix_ms'"
    if 25_000 < numbers[0] < 75_000 and np.abs(steps).max(initial=0) <= 31:
        return "a spreadsheet's days since 1900, give time_format: 'excel'"
    if re.match(r"time|elapsed|seconds|t\b", header, re.IGNORECASE) and np.abs(steps).max(initial=0) >= 60:
        return "the seconds since a start, give time_format: 'seconds' and start: 2024-01-01T00:00"
    return None
