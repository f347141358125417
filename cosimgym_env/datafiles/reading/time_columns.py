"""Which columns of a sheet hold its times, and what their names say about zone and order."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo
from itertools import pairwise

import numpy as np

from cosimgym_env.datafiles.reading.headers import PARTS, names_part, spaced, stated_position
from cosimgym_env.datafiles.reading.numbering import Numbering, holds_whole_numbers
from cosimgym_env.datafiles.reading.numbers import to_number
from cosimgym_env.datafiles.reading.preamble import Preamble
from cosimgym_env.datafiles.reading.sheet import Chunk, Sheet
from cosimgym_env.datafiles.reading.stamps import DATE, NO_YEAR, StampParser, Stamps, is_usual
from cosimgym_env.datafiles.reading.untimed import without_times
from cosimgym_env.datafiles.reading.zone_names import HOURS_AHEAD, find_zones, names_standard_time
from cosimgym_env.datafiles.table import Array, Metadata, ReadOptions, StampPosition
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api.clock import DAY

_TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d[\d:.,]*\s*(?:[ap]m)?\s*[a-z]*\s*(?:(?:[-+\u2013]|to|bis)\s*[\d:]+\s*(?:[ap]m)?)?"
    r"|\d\d?\s*[-\u2013]\s*\d\d?",
    re.IGNORECASE,
)
_TIME_HEADER = re.compile(
    r"(?:start |end |local )?(?:time|slot|interval|period|(?:uhr)?zeit|tijd)(?: start| end(?:ing)?)?",
    re.IGNORECASE,
)
_ZONE_HEADER = re.compile(r"time ?zone|tz(?: cd)?", re.IGNORECASE)
_MIDNIGHT = re.compile(r"[T ]0?0:00(?::00(?:\.0+)?)?$")
# Open-Meteo gives these as sums, means or extremes of the interval before the timestamp.
_PRECEDING = re.compile(
    r"(?:\w+_(?:radiation|irradiance)|precipitation|rain|showers|snowfall|sunshine_duration|wind_?gusts_10m"
    r"|\w*evapotranspiration)(?: \(.*\))?"
)
_ENERGYPLUS_STAMP = re.compile(r"\d\d/\d\d \d\d:\d\d:\d\d")
_PVGIS_STAMP = re.compile(r"\d{8}:\d{4}")
_DURATION = re.compile(r"(?P<hours>\d+):(?P<minutes>\d\d):00")


class TimeColumns:
    """One column of timestamps, a date and a time of day, or the parts of both as numbers."""

    def __init__(self, sheet: Sheet, options: ReadOptions, preamble: Preamble) -> None:
        self._sheet, self._preamble = sheet, preamble
        given = [sheet.find(header, "time_column") for header in options.time_column]
        #: The columns of year, month and so on, if the time comes in such parts.
        self._parts = _find_parts(sheet, given, options.time_format)
        #: The columns whose text makes a timestamp.
        self._written = list(self._parts.values()) or _find_columns(sheet, given, options.time_format)
        self.header = sheet.header[self._written[0]]
        self.used = list(self._written)
        self._sample = [cell for cell in sheet.sample[self.used[0]] if cell]
        self._is_pvgis = any(map(_PVGIS_STAMP.fullmatch, self._sample))
        self._restored = dict(_restore_pvgis_stamps(sheet, self.used[0])) if self._is_pvgis else {}
        self._parser = StampParser(sheet.name, self._scan, options.time_format or self._known_format())
        self._numbering: Numbering | None = None
        beside = [at for at in given if at not in self._written]
        if beside or self._gives_only_dates(options.time_format):
            numbering = Numbering(sheet, options, beside, self.cells)
            self._numbering = numbering if numbering.used else None
            self.used += numbering.used
        if options.interval and not (self._numbering and self._numbering.length):
            raise ParameterError("interval", f"{sheet.name} has a time for each row; remove interval")
        self._zone_column = _find_zone_column(sheet)
        self._others = self._compare_other_columns()
        self._utc_column = self._find_utc_column()
        if self._zone_column is not None:
            self.used.append(self._zone_column)

    def cells(self, chunk: Chunk) -> Sequence[str]:
        columns = [chunk.text(at) for at in self._written]
        if self._restored:
            return list(map(self._restored.get, chunk.lines.tolist(), columns[0]))
        if len(columns) == 1:
            return columns[0]
        rows = zip(*([cell.strip() for cell in cells] for cells in columns), strict=True)
        if self._parts:
            return [_join_parts(dict(zip(self._parts, row, strict=True))) for row in rows]
        return [" ".join(row) if all(row) else "" for row in rows]

    def parse(self, chunk: Chunk, cells: Sequence[str]) -> Stamps:
        stamps = self._parser.parse(cells)
        if self._numbering:
            stamps.counted[:] = self._numbering.seconds(chunk)
            stamps.wall[:] += stamps.counted
            stamps.durations[:] = self._numbering.length or np.nan
        if self._zone_column is not None:
            names = chunk.text(self._zone_column)
            stamps.offsets[:] = [HOURS_AHEAD.get(name.strip(), np.nan) * 3600 for name in names]
        if self._utc_column:
            at, parser = self._utc_column
            stamps.offsets[:] = np.round(stamps.wall - parser.parse(chunk.text(at)).wall)
        return stamps

    def end_days(self, wall: Array) -> None:
        """Some meters write 24:00 as 00:00 of the day that it ends. Those times are corrected in place."""
        at = np.flatnonzero(wall[1:] < wall[:-1]) + 1
        step, following = wall[at] + DAY - wall[at - 1], wall[np.minimum(at + 1, len(wall) - 1)]
        goes_on = (following > wall[at] + DAY) | (at == len(wall) - 1)
        if len(at := at[(wall[at] % DAY == 0) & (step > 0) & (step <= 3600) & goes_on]):
            wall[at] += DAY
            self._parser.has_seen_24_00 = True

    def metadata(self, wall: Array) -> Metadata:
        """Call this after the last chunk."""
        preamble, sun_offset = self._preamble, self._preamble.number("irradiancetimeoffset")
        is_pvgis = self._is_pvgis
        is_nsrdb = bool(self._parts) and "NSRDB" in preamble.text
        is_open_meteo = preamble.number("utcoffsetseconds") is not None
        zones = self._zones() or ((UTC,) if is_pvgis else ())
        about_time = " ".join([*(spaced(self._sheet.header[at]) for at in self.used), preamble.text])
        if re.search(r"(?i)time reference\W+true solar|\bTST\b", about_time):
            raise ParameterError(
                "path", f"{self._sheet.name} is in true solar time, which no clock shows. Download it in UTC"
            )
        has_preceding = is_open_meteo and bool((wall % DAY).any())
        clocks = [(self._sheet.header[at], ahead) for at, ahead in self._others.items() if ahead]
        return Metadata(
            zones=zones,
            site=preamble.site(),
            provider="PVGIS"
            if is_pvgis
            else "NSRDB"
            if is_nsrdb
            else "Open-Meteo"
            if is_open_meteo
            else None,
            is_standard_time=not zones and names_standard_time(about_time),
            timestamps=self._position(wall),
            preceding=frozenset(filter(_PRECEDING.fullmatch, self._sheet.header) if has_preceding else ()),
            time_columns=tuple(self._sheet.header[at] for at in self.used),
            units=tuple(self._sheet.units.items()),
            sun_offset=(sun_offset or 0.0) * 3600 if is_pvgis or is_nsrdb else None,
            other_clock=clocks[0] if clocks and not zones and not _is_local(self.header) else None,
        )

    def _position(self, wall: Array) -> StampPosition | None:
        if self._numbering and self._numbering.position:
            return self._numbering.position
        if not (wall % DAY).any():  # an end date belongs to its period, and so is no timestamp of its end
            return None
        named = filter(None, (stated_position(self._sheet.header[at]) for at in reversed(self.used)))
        # A day whose rows go from 00:15 to 24:00 names the ends of its intervals.
        ends_days = self._parser.has_seen_24_00 and len(wall) > 1 and wall[0] % DAY == wall[1] - wall[0]
        if self._is_energyplus() or ends_days:
            return "end"
        return next(named, None) or self._preamble.position()

    def _gives_only_dates(self, time_format: str | None) -> bool:
        """And several rows have the same, so that other columns must tell them apart."""
        columns = [self._sheet.sample[at] for at in self._written]
        has_repeats = len(set(zip(*columns, strict=True))) < len(columns[0])
        if self._parts:
            names_hour = any(names_part(header, "hour") for header in self._sheet.header)
            return "hour" not in self._parts and (has_repeats or names_hour)
        if not has_repeats:
            return False
        if not is_usual(time_format):
            return not re.search("%[HI]|unix", time_format or "")
        return len(columns) == 1 and not any(map(_has_time_of_day, columns[0]))

    def _scan(self) -> Iterator[Sequence[str]]:
        return map(self.cells, self._sheet.chunks())

    def _is_energyplus(self) -> bool:
        return self.header == "Date/Time" and any(map(_ENERGYPLUS_STAMP.fullmatch, self._sample))

    def _known_format(self) -> str | None:
        """The order of day and month, where the program that wrote the file always uses the same."""
        if self._is_energyplus() or "MM/DD/YYYY" in self.header.upper():
            return "%m/%d/%Y"
        return (
            "%d/%m/%Y"
            if self.header.upper().startswith("MTU") or "DD/MM/YYYY" in self.header.upper()
            else None
        )

    def _zones(self) -> tuple[tzinfo, ...]:
        headers = " ".join(spaced(self._sheet.header[at]) for at in self.used)
        # ENTSO-E names the zone after a range, and in the hours around a clock change after each time.
        labels = " ".join(re.findall(r"\(([A-Z/]+)\)$", "\n".join(self._sample), re.MULTILINE)[:1])
        zones = (
            find_zones(self.header)
            or find_zones(headers)
            or self._preamble.zones(self.header)
            or find_zones(f"{labels} {' '.join(self._parser.zone_names - {'UTC', 'GMT'})}")
        )
        if zones:
            return zones
        # Renewables.ninja has time in UTC beside local_time.
        has_local = any(_is_local(self._sheet.header[at]) for at in self._others)
        return (UTC,) if has_local and self.header.lower() == "time" else ()

    def _compare_other_columns(self) -> dict[int, float]:
        """The other columns that show the same times on another clock, and how far each is ahead."""
        sample, others = self._sheet.sample, {}
        for at, cells in enumerate(sample):
            if at in self.used or len(self.used) > 1 or stated_position(self._sheet.header[at]) == "end":
                continue
            # Only times of day are compared, so it does not matter whether day or month comes first.
            ours, theirs = (_times_of_day(column) for column in (sample[self.used[0]], cells))
            ahead = ((theirs - ours + 12 * 3600) % 86400 - 12 * 3600)[np.isfinite(theirs + ours)]
            if len(ahead) > 1 and np.ptp(ahead) <= 3600 and not (ahead % 900).any():
                others[at] = float(ahead[0])
        return others

    def _find_utc_column(self) -> tuple[int, StampParser] | None:
        """A column of the same times in UTC gives the offset of each row."""
        sheet = self._sheet
        if find_zones(self.header) or any(re.search(r":\d\d(?:Z|[-+]\d[\d:]+)$", c) for c in self._sample):
            return None
        in_utc = (at for at in self._others if find_zones(sheet.header[at]) == (UTC,))
        at = next((at for at in in_utc if _same_dates(sheet, self.used[0], at)), None)
        if at is None:
            return None
        return at, StampParser(sheet.name, lambda: (chunk.text(at) for chunk in sheet.chunks()))


def _restore_pvgis_stamps(sheet: Sheet, column: int) -> Iterator[tuple[int, str]]:
    """The lines whose timestamp LibreOffice has taken for a duration, each with that timestamp.

    It reads 20180102:0010 as hours and minutes, and keeps 16 bits of the hours. The next row has the date.
    """
    rows = (row for chunk in sheet.chunks() for row in zip(chunk.lines, chunk.text(column), strict=True))
    for (line, cell), (_, following) in pairwise(rows):
        duration, date = _DURATION.fullmatch(cell), following[:8]
        if duration and _PVGIS_STAMP.fullmatch(following) and int(date) % 2**16 == int(duration["hours"]):
            yield int(line), f"{date}:00{duration['minutes']}"


def _is_local(header: str) -> bool:
    return "local" in header.lower()


def _has_time_of_day(cell: str) -> bool:
    return bool(re.search(r":|\dT\d", _MIDNIGHT.sub("", cell)))


def _find_zone_column(sheet: Sheet) -> int | None:
    """One that has the zone of each row, such as EST and EDT."""
    for at, header in enumerate(sheet.header):
        names = set(sheet.sample[at]) - {""}
        if _ZONE_HEADER.fullmatch(spaced(header)) and names and names <= HOURS_AHEAD.keys():
            return at
    return None


def _times_of_day(cells: list[str]) -> Array:
    dates = map(DATE.match, cells)
    moved = [
        f"2000-01-01{date.string[date.end() :]}" if date and ":" in date.string else "" for date in dates
    ]
    return StampParser("", lambda: iter([moved]), "%d/%m/%Y").parse(moved).wall


def _same_dates(sheet: Sheet, one: int, other: int) -> bool:
    """Whether two columns are less than a day apart, as far as the year-first dates of the sample show."""
    walls = []
    for at in (one, other):
        cells = [cell if re.match(r"\d{4}-", cell) else "" for cell in sheet.sample[at]]
        walls.append(StampParser("", lambda: iter([])).parse(cells).wall)
    apart = np.abs(walls[0] - walls[1])
    return bool(np.isfinite(apart).any() and np.nanmax(apart) <= 14 * 3600)


def _find_parts(sheet: Sheet, given: list[int], time_format: str | None) -> dict[str, int]:
    """Without the hour if that is a number with no minute, which `Numbering` reads."""
    has_dates = any(DATE.match(cell) for at in given or range(len(sheet.header)) for cell in sheet.sample[at])
    if has_dates or time_format or len(given) == 1:
        return {}
    parts = {}
    for part in PARTS:
        named = [at for at in given or range(len(sheet.header)) if names_part(sheet.header[at], part)]
        if named:
            parts[part] = named[0]
    if (
        given
        and len(parts) < len(given)
        and not ({"year", "month", "day"} <= parts.keys() < {*PARTS} - {"minute"})
    ):
        parts = dict(zip(PARTS, given, strict=False)) if 3 <= len(given) <= len(PARTS) else {}
    if "hour" in parts and "minute" not in parts and holds_whole_numbers(sheet.sample[parts["hour"]]):
        del parts["hour"]
    return parts if "month" in parts and "day" in parts else {}


def _find_columns(sheet: Sheet, given: list[int], time_format: str | None) -> list[int]:
    """The column of dates, and its column of times of day if that has more than whole numbers."""
    sample = sheet.sample
    if len(given) > 1:
        has_date = (
            any(map(DATE.match, sample[given[0]])) if is_usual(time_format) else "%H" not in f"{time_format}"
        )
        is_numbered = has_date and all(holds_whole_numbers(sample[at]) for at in given[1:])
        return given[:1] if is_numbered and (is_usual(time_format) or "%d" in f"{time_format}") else given
    at = given[0] if given else _find_dates(sheet, time_format)
    if any(map(_has_time_of_day, sample[at])) or any(map(_MIDNIGHT.search, sample[at])):
        return [at]
    repeats = len(set(sample[at])) < len(sample[at])
    # Where dates repeat, something must tell their rows apart, and that may stand anywhere.
    for other in sorted(range(len(sample)), key=lambda other: other != at + 1):
        cells, header = sample[other], sheet.header[other]
        names_time = _TIME_HEADER.fullmatch(spaced(header)) or names_part(header, "hour")
        if other != at + 1 and not (repeats and names_time and other != at):
            continue
        if any(_TIME_OF_DAY.fullmatch(cell) and (repeats or ":" in cell) for cell in cells):
            return [at, other]
    return [at]


def _find_dates(sheet: Sheet, time_format: str | None) -> int:
    """The first column of dates, unless only a later one names its zone and its end of the interval."""
    dated = [at for at, cells in enumerate(sheet.sample) if any(map(DATE.match, cells))]
    if not dated:
        firsts = [cell for cell in sheet.sample[0] if cell]
        is_odd_time = any(cell[0].isdigit() and to_number(cell) is None for cell in firsts)
        if time_format or (is_odd_time and not any(map(_TIME_OF_DAY.fullmatch, firsts))):
            return 0
        raise without_times(sheet)
    names = {at: spaced(sheet.header[at]) for at in dated}
    described = (at for at in dated if stated_position(names[at]) and find_zones(names[at]))
    return dated[0] if stated_position(names[dated[0]]) else next(described, dated[0])


def _join_parts(row: dict[str, str]) -> str:
    """A timestamp, or for a row of units or a total its first cell."""
    parts = {part: cell.removesuffix(".0") for part, cell in row.items()}
    if not parts["month"][:1].isdigit():
        return next(iter(parts.values()))
    year = parts.get("year", str(NO_YEAR))
    if len(year) <= 2:
        year = f"{'20' if year.zfill(2) < '69' else '19'}{year:0>2}"
    stamp = f"{year}-{parts['month']}-{parts['day']} {parts.get('hour', '0')}"
    return ":".join([stamp, *(parts[part].zfill(2) for part in ("minute", "second") if part in parts)])
