"""Times of day that are numbers beside a date: an hour, an interval of the hour or day, or a minute."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from cosimgym_env.datafiles.reading.headers import names_part, stated_position
from cosimgym_env.datafiles.reading.numbers import parse_numbers
from cosimgym_env.datafiles.reading.sheet import Chunk, Sheet
from cosimgym_env.datafiles.table import Array, ReadOptions, StampPosition
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api.clock import DAY

#: The usual numbers of intervals in an hour.
IN_AN_HOUR = (1, 2, 3, 4, 6, 12, 60)
_Dates = Callable[[Chunk], Sequence[str]]


def holds_whole_numbers(cells: Sequence[str]) -> bool:
    """A row of units may stand among them."""
    written = [cell.removesuffix(".0") for cell in cells if cell[:1].isdigit()]
    return bool(written) and all(map(str.isdigit, written))


def length_of_intervals(highest: int) -> float | None:
    """The seconds of each, if a day has so many. The day of a clock change has 23 or 25 hours."""
    return next((3600 / each for each in IN_AN_HOUR if highest in (23 * each, 24 * each, 25 * each)), None)


class Numbering:
    """`given` are the columns that `time_column` names beside the date. Without them, their names tell."""

    def __init__(self, sheet: Sheet, options: ReadOptions, given: list[int], dates: _Dates) -> None:
        self._sheet = sheet
        names = [header.lower() for header in sheet.header]
        whole = [at for at, cells in enumerate(sheet.sample) if holds_whole_numbers(cells)]
        whole = [at for at in whole if names[at] != "min" or "max" not in names]
        self._hour, self._minute, self._interval = (
            next((at for at in given or whole if names_part(sheet.header[at], part)), None)
            for part in ("hour", "minute", "interval")
        )
        unnamed = [at for at in given if at not in (self._hour, self._minute, self._interval)]
        if unnamed and self._hour is None and len(given) > 1:
            self._hour = unnamed.pop(0)
        if unnamed:
            self._interval = unnamed[0]
        if self._hour is None:
            self._minute = None
        #: The seconds that a numbered interval lasts.
        self.length: float | None = None
        self.position: StampPosition | None = None
        self._first_hour = self._first_interval = 0
        self._has_minutes_in_hour = False
        if self.used:
            self._survey(dates, options.interval, is_given=bool(given))

    @property
    def used(self) -> list[int]:
        return [at for at in (self._hour, self._minute, self._interval) if at is not None]

    def seconds(self, chunk: Chunk) -> Array:
        """From midnight to each row's time, or NaN where a number is missing or no day has it."""
        hour, minute, interval = (_numbers(chunk, at) for at in (self._hour, self._minute, self._interval))
        if self._has_minutes_in_hour:
            hour, minute = np.divmod(hour, 100)
        seconds = (hour - self._first_hour) * 3600 + minute * 60
        seconds = seconds + (interval - self._first_interval) * (self.length or 0.0)
        return np.where((seconds >= 0) & (seconds <= DAY + 3600) & (minute <= 60), seconds, np.nan)

    def _survey(self, dates: _Dates, length: float | None, is_given: bool) -> None:
        hours: set[float] = set()
        #: The numbers of the intervals in each hour or, without a column of hours, in each day.
        numbers: dict[tuple[str, float], set[float]] = defaultdict(set)
        for chunk in self._sheet.chunks():
            columns = (_numbers(chunk, at).tolist() for at in (self._hour, self._interval))
            for date, hour, number in set(zip(dates(chunk), *columns, strict=True)):
                if re.search(r"\d", date) and hour >= 0 and number >= 0:
                    hours.add(hour)
                    numbers[date, hour].add(number)
        every = set().union(*numbers.values())
        # A tariff's period is the same throughout an hour, and is no part of the time.
        varies = any(len(each) > 1 for each in numbers.values()) or length is not None
        counts_up = varies and bool(every) and (length is not None or len(every) > max(every) / 2)
        if self._interval is not None and not counts_up:
            if is_given and self._hour is None:
                self._hour, hours = self._interval, every
            elif is_given or (varies and self._hour is not None and every <= set(range(0, 61, 5))):
                self._minute = self._interval
            self._interval = None
        if self._hour is not None:
            self._has_minutes_in_hour = max(hours, default=0) >= 100
            has_last = bool(hours & {24, 2400})
            counted: StampPosition | None = "begin" if 0 in hours else "end" if has_last else None
            self.position = stated_position(self._sheet.header[self._hour]) or counted
        if self._interval is not None:
            self._first_interval = int(0 not in every)
            highest = [int(max(each)) + 1 - self._first_interval for each in numbers.values()]
            has_hours = self._hour is not None or any(
                re.search(r"[ T]0?[1-9]\d?:00", date) for date, _ in numbers
            )
            self.length = length or self._find_length(highest, has_hours)
            self._count_from_the_begin()
        elif self._minute is not None and self.position == "end":
            self._first_hour, self.position = 1, None

    def _count_from_the_begin(self) -> None:
        if self._hour is not None and self.position is None:
            header = self._sheet.header[self._hour]
            raise ParameterError(
                "path",
                f"column '{header}' of {self._sheet.name} has neither 0 nor 24, so it does not show which "
                "hour is a day's first. Rename it 'hour ending' if that is 1, or 'hour beginning' if it is 0",
            )
        self._first_hour, self.position = int(self.position == "end"), "begin"

    def _find_length(self, highest: list[int], has_hours: bool) -> float:
        """Only where the numbers begin again does the file show how many there are."""
        assert self._interval is not None
        if len(highest) > 1 and has_hours and max(highest) in IN_AN_HOUR:
            return 3600 / max(highest)
        # Some files go on counting through the day beside their column of hours.
        if len(highest) > 1 and (length := length_of_intervals(max(highest))):
            if self._hour is not None and Counter(highest).most_common(1)[0][1] <= len(highest) / 2:
                self._hour = self._minute = self.position = None
            if self._hour is None:
                return length
        raise ParameterError(
            "interval",
            f"column '{self._sheet.header[self._interval]}' of {self._sheet.name} numbers intervals, but "
            "does not show how long they are. Give their length, as interval: 15min",
        )


def _numbers(chunk: Chunk, at: int | None) -> Array:
    return np.zeros(len(chunk.lines)) if at is None else parse_numbers(chunk.columns[at], ".", ())[0]
