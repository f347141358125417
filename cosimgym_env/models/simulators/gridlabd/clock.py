"""The clock of a model file: the time zone that it means, and how GridLAB-D is made to follow that zone.

GridLAB-D's own table lacks most zones outside North America, and ends daylight saving an hour late. It also
misreads offsets that are no whole hours. So it gets rules from the time zone database.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Setting

#: What GridLAB-D calls the zone of a file that names none, until the scenario's is known.
UNNAMED = "NONE0"

_NAME = re.compile(r"([A-Z]+)(-?)(\d+)(?::(\d+))?([A-Z]*)")
_ZONE_OR_INCLUDE = re.compile(r"""\btimezone\s+["']?([A-Z][\w+:-]+)|#include\s+"([^"]+)""")
_HOUR, _DAY, _WEEK = timedelta(hours=1), timedelta(days=1), timedelta(weeks=1)
_ZONES = {
    "America/Halifax": ["AST4ADT"],
    "America/New_York": ["EST5EDT"],
    "America/Chicago": ["CST6CDT"],
    "America/Denver": ["MST7MDT"],
    "America/Los_Angeles": ["PST8PDT"],
    "America/Anchorage": ["AKST9AKDT", "AST9ADT"],
    "America/Adak": ["HST10HDT"],
    "Europe/London": ["GMT0BST", "GMT0GMT", "WET0WEST"],
    # GridLAB-D's table puts Central Europe under WET-1WEST, and Eastern Europe under CET-2CEST.
    "Europe/Berlin": ["CET-1CEST", "MET-1MEST", "WET-1WEST"],
    "Europe/Athens": ["EET-2EEST", "CET-2CEST"],
    "Europe/Minsk": ["EET-3EEST"],
    "Europe/Moscow": ["MSK-4MSKS"],
    "Australia/Sydney": ["AEST-10AEDT"],
    "Pacific/Auckland": ["NZST-12NZDT"],
}


class FileClock:
    """`name` is the file's `timezone` as GridLAB-D holds it, which is cut to seven characters."""

    def __init__(self, path: Path, name: str, setting: Setting) -> None:
        year = setting.start_time.year
        if name == UNNAMED:
            self._zone: tzinfo = setting.timezone or UTC
            hours_ahead = min(_standard_offset(self._zone, year) // _HOUR, 12)  # GridLAB-D takes no more
            name = f"LST{-hours_ahead}LDT"
        else:
            written = (each for each in _written_zones(path, set()) if each.startswith(name))
            self._zone = _zone_meant(next(written, name), setting)
        #: The zone that GridLAB-D is to take if the file names none.
        self.name = name
        _, sign, hours, minutes, _ = _parts(name[:7])
        self._seconds_behind = 3600 * int(sign + hours) + 60 * int(minutes or 0)  # as GridLAB-D reads it
        years = range(max(year - 1, 1970), setting.end_time.year + 2)
        #: Lines for GridLAB-D's table of zones.
        self.rules = "".join(f"[{each}]\n{name}{self._rule(each, setting)}\n" for each in years)

    def timestamp(self, start: datetime) -> int:
        """In GridLAB-D's count. A start without a time zone is a time on the file's clock."""
        moment = start if start.tzinfo else start.replace(tzinfo=self._zone)
        standard = moment.timestamp() + _standard_offset(self._zone, start.year).total_seconds()
        return int(standard) + self._seconds_behind

    def _rule(self, year: int, setting: Setting) -> str:
        """When daylight saving begins in a year and when it ends, each as a Sunday in standard time."""
        changes = list(_changes(self._zone, year))
        begins = [n for n, (at, step) in enumerate(changes[:-1]) if at.year == year and step > timedelta()]
        rule, (first, last) = "", setting.span
        for at, step in changes[begins[0] : begins[0] + 2] if begins else []:
            standard = at + _standard_offset(self._zone, year)
            is_near = first < (at + _WEEK).timestamp() and (at - _WEEK).timestamp() < last
            if is_near and (standard.weekday() != 6 or abs(step) != _HOUR):
                raise ParameterError(
                    "path",
                    f"GridLAB-D changes its clock only on Sundays and by an hour, unlike {self._zone} on "
                    f"{standard:%Y-%m-%d}. Give the file a `timezone` without daylight saving",
                )
            rule += f",M{standard.month}.{(standard.day + 6) // 7}.0/{standard:%H:%M}"
        return rule


def _written_zones(path: Path, seen: set[Path]) -> Iterator[str]:
    """The zones that a file and those that it includes name, without a plus sign."""
    if path.is_file() and path.resolve() not in seen:
        seen.add(path.resolve())
        for zone, included in _ZONE_OR_INCLUDE.findall(path.read_text("latin-1")):
            yield from [zone.replace("+", "")] if zone else _written_zones(path.parent / included, seen)


def _parts(name: str) -> tuple[str, ...]:
    """The name of standard time, the sign, hours and minutes behind UTC, and the name of summer time."""
    match = _NAME.fullmatch(name)
    if match is None:
        raise ParameterError(
            "path",
            f"GridLAB-D cannot read the file's timezone {name}. Give the scenario a `timezone` instead",
        )
    return match.groups()


def _zone_meant(name: str, setting: Setting) -> tzinfo:
    standard, sign, hours, minutes, summer = _parts(name)
    offset = timedelta(hours=int(hours), minutes=int(minutes or 0)) * (1 if sign else -1)
    known = next(
        (zone for zone, names in _ZONES.items() if summer and any(each.startswith(name) for each in names)),
        None,
    )
    if (own := setting.timezone) is not None:
        winter, other = _seasons(own, setting.start_time.year)
        difference = abs(offset - _standard_offset(own, winter.year))
        # Names such as CST stand for several zones, and GridLAB-D reads ACST-9.5 as ACST-9.
        is_same = (winter.tzname() == standard and difference <= _HOUR) or not (known or difference)
        if is_same and bool(summer) == (winter.utcoffset() != other.utcoffset()):
            return own
    if known:
        return ZoneInfo(known)
    if summer:
        raise ParameterError(
            "path",
            f"the rules of daylight saving in the file's timezone {name} are unknown. Give the scenario "
            "that `timezone` by its place, such as Europe/Rome, or give the file one without daylight saving",
        )
    return timezone(offset)


def _seasons(zone: tzinfo, year: int) -> list[datetime]:
    """A day in winter and one in summer."""
    return sorted(
        (datetime(year, month, 1, tzinfo=zone) for month in (1, 7)), key=lambda day: _offset(zone, day)
    )


def _standard_offset(zone: tzinfo, year: int) -> timedelta:
    return _offset(zone, _seasons(zone, year)[0])


def _offset(zone: tzinfo, moment: datetime) -> timedelta:
    return moment.astimezone(zone).utcoffset() or timedelta()


def _changes(zone: tzinfo, year: int) -> Iterator[tuple[datetime, timedelta]]:
    """When the clocks change in this year and the next, in UTC, and by how much."""
    for day in (datetime(year, 1, 1, tzinfo=UTC) + n * _DAY for n in range(730)):
        before = _offset(zone, day)
        if step := _offset(zone, day + _DAY) - before:
            quarters = (day + n * _HOUR / 4 for n in range(97))
            yield next(each for each in quarters if _offset(zone, each) != before), step
