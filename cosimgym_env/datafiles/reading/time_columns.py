"""Which columns of a sheet hold its times, and what their names say about zone and order."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo
from itertools import pairwise

import numpy as np

from cosimgym_env.datafiles.reading.preamble import Preamble
from cosimgym_env.datafiles.reading.sheet import Chunk, Sheet
from cosimgym_env.datafiles.reading.stamps import DATE, NO_YEAR, StampParser, Stamps
from cosimgym_env.datafiles.reading.zone_names import find_zones
from cosimgym_env.datafiles.table import Array, Metadata, ReadOptions

_PARTS = {
    "year": "year|yr|yyyy|jahr|année|año|anno|jaar",
    "month": "month|mo|mm|monat|mois|mes|mese|maand",
    "day": "day|dy|dd|tag|jour|día|dia|giorno|dag",
    "hour": "hour|hr|hh|he|hour[ _]?ending|stunde|heure|hora|ora|uur",
    "minute": "minute|min|minuto|minuut",
    "second": "second|sec|sekunde",
}
_TIME_OF_DAY = re.compile(
    r"\d\d?:\d\d[\d:.,]*\s*(?:[ap]m)?\s*[a-z]*\s*(?:(?:[-+\u2013]|to|bis)\s*[\d:]+\s*(?:[ap]m)?)?"
    r"|\d\d?\s*[-\u2013]\s*\d\d?",
    re.IGNORECASE,
)
_TIME_HEADER = re.compile(r"(?:start |local )?(?:time|slot|interval|period|(?:uhr)?zeit|tijd)", re.IGNORECASE)
_END = re.compile(r"(?<![a-z])(?:end|to|until|stop|bis)(?![a-z])", re.IGNORECASE)
_ENERGYPLUS_STAMP = re.compile(r"\d\d/\d\d \d\d:\d\d:\d\d")
_PVGIS_STAMP = re.compile(r"\d{8}:\d{4}")
_DURATION = re.compile(r"(?P<hours>\d+):(?P<minutes>\d\d):00")


class TimeColumns:
    """One column of timestamps, a date and a time of day, or the parts of both as numbers."""

    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        self._sheet = sheet
        self._preamble = Preamble(sheet.above, dict(options.where))
        #: The columns of year, month and so on, if the time comes in such parts.
        self._parts = _find_parts(sheet, options)
        self.used = list(self._parts.values()) or _find_columns(sheet, options)
        self.header = sheet.header[self.used[0]]
        self._sample = [cell for cell in sheet.sample[self.used[0]] if cell]
        self._is_pvgis = any(map(_PVGIS_STAMP.fullmatch, self._sample))
        self._restored = dict(_restore_pvgis_stamps(sheet, self.used[0])) if self._is_pvgis else {}
        self._parser = StampParser(sheet.name, self._scan, options.time_format or self._known_format())
        hour = [at for at in self.used[1:] if _names_part(sheet.header[at], "hour")]
        self._hour_column = self._parts.get("hour", hour[0] if hour else None)
        self._hours: set[str] = set()
        self._others = self._compare_other_columns()
        self._utc_column = self._find_utc_column()

    def cells(self, chunk: Chunk) -> Sequence[str]:
        columns = [chunk.text(at) for at in self.used]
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
        if self._hour_column is not None:
            self._hours.update(chunk.text(self._hour_column))
        if self._utc_column:
            at, parser = self._utc_column
            stamps.offsets[:] = np.round(stamps.wall - parser.parse(chunk.text(at)).wall)
        return stamps

    def metadata(self) -> Metadata:
        """Call this after the last chunk."""
        preamble, sun_offset = self._preamble, self._preamble.number("irradiancetimeoffset")
        is_pvgis = self._is_pvgis
        is_nsrdb = bool(self._parts) and "NSRDB" in preamble.text
        is_open_meteo = preamble.number("utcoffsetseconds") is not None
        zones = self._zones() or ((UTC,) if is_pvgis else ())
        # Hours that count from 1 to 24 name the end of their interval.
        hours = {float(hour) for hour in self._hours if re.fullmatch(r"\s*\d+(\.0)?\s*", hour)}
        stamps_end = self._is_energyplus() or (24 in hours and 0 not in hours)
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
            timestamps="end" if stamps_end else "begin",
            sun_offset=(sun_offset or 0.0) * 3600 if is_pvgis or is_nsrdb else None,
            other_clock=clocks[0] if clocks and not zones and not _is_local(self.header) else None,
        )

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
        headers = " ".join(self._sheet.header[at] for at in self.used)
        # ENTSO-E names the zone after a range, and in the hours around a clock change after each time.
        labels = " ".join(re.findall(r"\(([A-Z/]+)\)$", "\n".join(self._sample), re.MULTILINE)[:1])
        zones = (
            find_zones(headers)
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
            if at in self.used or len(self.used) > 1 or _END.search(self._sheet.header[at]):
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


def _names_part(header: str, part: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_PARTS[part]})(?: ?\(.*\))?", header, re.IGNORECASE))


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


def _find_parts(sheet: Sheet, options: ReadOptions) -> dict[str, int]:
    given = [sheet.find(header, "time_column") for header in options.time_column]
    has_dates = any(DATE.match(cell) for at in given or range(len(sheet.header)) for cell in sheet.sample[at])
    if has_dates or options.time_format or len(given) == 1:
        return {}
    parts = {}
    for part in _PARTS:
        named = [at for at in given or range(len(sheet.header)) if _names_part(sheet.header[at], part)]
        if named:
            parts[part] = named[0]
    if given and len(parts) < len(given):
        return dict(zip(_PARTS, given, strict=False)) if 3 <= len(given) <= len(_PARTS) else {}
    return parts if "month" in parts and "day" in parts else {}


def _find_columns(sheet: Sheet, options: ReadOptions) -> list[int]:
    """The first column of dates, unless one is given, and its column of times of day if it has one."""
    given = [sheet.find(header, "time_column") for header in options.time_column]
    if len(given) > 1:
        return given
    sample = sheet.sample
    dated = (at for at, cells in enumerate(sample) if any(map(DATE.match, cells)))
    at = given[0] if given else next(dated, 0)
    if any(":" in cell for cell in sample[at]):
        return [at]
    repeats = len(set(sample[at])) < len(sample[at])
    # Where dates repeat, something must tell their rows apart, and that may stand anywhere.
    for other in sorted(range(len(sample)), key=lambda other: other != at + 1):
        cells, header = sample[other], sheet.header[other]
        names_time = _TIME_HEADER.fullmatch(header) or _names_part(header, "hour")
        if other != at + 1 and not (repeats and names_time and other != at):
            continue
        has_hours = repeats and _names_part(header, "hour") and any(map(str.isdigit, cells))
        has_times = any(_TIME_OF_DAY.fullmatch(cell) and (repeats or ":" in cell) for cell in cells)
        if has_times or (has_hours and not options.time_format):
            return [at, other]
    return [at]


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
