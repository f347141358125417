"""From a file's own clock to the scenario's timestamps, across daylight-saving changes."""

from datetime import datetime, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from cosimgym_env.datafiles.reading.series import repeats
from cosimgym_env.datafiles.reading.zone_names import fixed_zone
from cosimgym_env.datafiles.spacing import usual_interval
from cosimgym_env.datafiles.table import Array, Table, show
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.timezones import to_local

_CHUNK = 200_000
_USUAL_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "Australia/Sydney")


def localise(wall: Array, zone: tzinfo, second: Array | bool = False) -> Array:
    """UTC seconds of wall-clock times. Of one that occurs twice, the first unless it is marked `second`.

    A time that the zone skips is read on the old clock.
    """
    old, new = (wall - _offsets(near, zone) for near in (wall - DAY, wall + DAY))
    return np.where(_shows(new, wall, zone) & (second | ~_shows(old, wall, zone)), new, old)


def choose_zone(
    table: Table, given: tzinfo | None, scenario: tzinfo | None, needed: tuple[float, float]
) -> tzinfo | None:
    """The zone of the file's timestamps, or None if they have offsets or nothing names one."""
    stated = table.metadata.zones
    if table.offsets is None and not stated:
        zone = given or scenario
        return standard_time(zone, table.wall[-1]) if zone and table.metadata.is_standard_time else zone
    rows = np.flatnonzero((table.wall >= needed[0] - DAY) & (table.wall <= needed[1] + DAY))
    rows = rows[:: len(rows) // 1000 + 1] if len(rows) else np.arange(1)
    wall = table.wall[rows]
    if table.offsets is not None:
        if given and (
            table.is_weather or np.abs(to_local(wall - table.offsets[rows], given) - wall).max() > 1
        ):
            raise ParameterError("timezone", f"{table.name} states its own UTC offset; remove timezone")
        return None
    if len(stated) > 1 and not given:
        stated = _as_the_rows_show(table, stated)
    wanted = given or scenario
    if wanted and any((localise(wall, zone) == localise(wall, wanted)).all() for zone in stated):
        return wanted
    if given:
        raise ParameterError(
            "timezone",
            f"{table.name} states that its times are in {stated[0]}, and not in {given}. "
            "Remove timezone or, if the file is wrong, correct it there",
        )
    return stated[0]


def standard_time(zone: tzinfo, timestamp: float) -> tzinfo:
    """The zone without its daylight saving."""
    return fixed_zone(_offsets(timestamp + np.array([-120, 0, 120]) * DAY, zone).min())


def advise_fixed_offset(zone: tzinfo, timestamp: float) -> str:
    offset = f"{datetime.fromtimestamp(0, standard_time(zone, timestamp)):%z}"
    return f"the file ignores daylight saving, give timezone: '{offset[:3]}:{offset[3:]}'"


def to_utc(
    table: Table, zone: tzinfo, stamps_end: bool, needed: tuple[float, float], is_assumed: bool
) -> Array:
    """Each row's UTC time. One that the zone skips is NaN, or an error if it is `needed` and has values.

    `is_assumed` says that the zone is only the scenario's. Any such row then casts doubt on all summer.
    """
    if (start := table.metadata.start) is not None:
        return table.wall + (localise(np.array([start]), zone) - start)
    utc, near = _away_from_changes(table.wall, zone)
    if table.counted is not None and len(near):
        near = _place_counted(table, zone, stamps_end, utc, near)
    if not len(near):
        return utc
    wall = table.wall[near]
    backwards, forwards = (table.wall[1:] < table.wall[:-1]).mean(), (table.wall[1:] > table.wall[:-1]).mean()
    stamps = _resolve(wall, zone, newest_first=backwards > forwards)
    if stamps_end and len(np.unique(wall)) > 1:
        # Many meters write the end of the last interval before a change on the old clock.
        interval = usual_interval(np.unique(wall))
        stamps = min(stamps, _resolve(wall - interval, zone, backwards > forwards) + interval, key=_oddities)

    nearly = localise(wall, zone)
    is_needed = (nearly >= needed[0]) & (nearly < needed[1])
    skipped = np.isnan(stamps) & _has_values(table, near)
    if not (skipped.any() and is_assumed and _has_summer_time(zone, needed)):
        skipped &= is_needed
    if skipped.any():
        row = near[skipped.argmax()]
        advice = "Empty those cells" if table.metadata.has_day_rows else "Remove that row"
        if not table.metadata.zones:
            advice += f" or, if {advise_fixed_offset(zone, table.wall[row])}"
        raise ParameterError(
            "timezone",
            f"{table.place(row)}: {show(table.wall[row])} does not exist in {zone}, where the clocks go "
            f"forward then. {advice}",
        )
    second = (stamps > nearly) & is_needed & (repeats(wall) | repeats(wall[::-1])[::-1])
    if second.any() and min(backwards, forwards) > 0.25:
        row = near[second.argmax()]
        raise ParameterError(
            "path",
            f"{table.place(row)}: {show(table.wall[row])} occurs twice in {zone}, and the rows are in no "
            "order that tells which is which. Put them in order of time, or write UTC offsets",
        )
    utc[near] = stamps
    return utc


def zone_that_repeats(table: Table, row: int, stamps_end: bool) -> str | None:
    """A zone in which the time of two rows occurs twice, if the file leaves its zone open."""
    same = np.flatnonzero(table.wall == table.wall[row])
    if table.offsets is not None or table.metadata.zones or len(same) != 2:
        return None
    wall, second = table.wall[same], np.array([False, True])
    for name in _USUAL_ZONES:
        zone = ZoneInfo(name)
        if table.counted is not None and table.counted[same].max() >= DAY:  # a day's 25th hour
            midnight = wall[0] - table.counted[same].max()
            if np.ptp(localise(midnight + np.array([0, DAY]), zone)) > DAY:
                return name
        elif np.ptp(localise(wall - stamps_end, zone, second)) or np.ptp(localise(wall, zone, second)):
            return name
    return None


def _as_the_rows_show(table: Table, stated: tuple[tzinfo, ...]) -> tuple[tzinfo, ...]:
    """A name such as CET or EST is written both with daylight saving and without."""
    changing = tuple(zone for zone in stated if not isinstance(zone, timezone))
    fixed = tuple(zone for zone in stated if isinstance(zone, timezone))
    if not changing:
        return stated
    near = _away_from_changes(table.wall, changing[0])[1]
    if len(near):
        stamps = _resolve(table.wall[near], changing[0], False)
        if _oddities(stamps) < _oddities(table.wall[near]):
            return changing
        if (np.isnan(stamps) & _has_values(table, near)).any():
            return fixed
    return fixed if stated[0] in fixed else stated


def _place_counted(table: Table, zone: tzinfo, stamps_end: bool, utc: Array, near: Array) -> Array:
    """Write the UTC times of days that count through their 23 or 25 hours. Gives the other rows of `near`."""
    assert table.counted is not None
    days = table.wall - table.counted
    near = np.flatnonzero(np.isin(days, days[near]))
    counted, has_values = table.counted[near], _has_values(table, near)
    if table.metadata.has_day_rows:
        has_values = ~np.isnan(next(iter(table.columns.values()))[near])
    midnights, is_placed = days[near], np.zeros(len(near), bool)
    for midnight in np.unique(midnights[has_values]):
        begin, end = localise(midnight + np.array([0, DAY]), zone)
        rows, within = midnights == midnight, counted - stamps_end
        last = within[rows & has_values].max()
        if (end - begin < DAY and last < end - begin) or (end - begin > DAY and last >= DAY):
            utc[near[rows]] = np.where(within < end - begin, begin + counted, np.nan)[rows]
            is_placed |= rows
    return near[~is_placed]


def _has_summer_time(zone: tzinfo, span: tuple[float, float]) -> bool:
    if np.ptp(span) > 365 * DAY:
        return True
    days = np.append(np.arange(*span, DAY), span[1])
    return bool((_offsets(days, zone) > _offsets(days, standard_time(zone, span[0]))).any())


def _offsets(utc: Array, zone: tzinfo) -> Array:
    return np.round(to_local(utc, zone) - utc)


def _shows(utc: Array, wall: Array, zone: tzinfo) -> Array:
    return np.abs(to_local(utc, zone) - wall) < 1


def _away_from_changes(wall: Array, zone: tzinfo) -> tuple[Array, Array]:
    """UTC times, and the rows within a day of a clock change, for which they may be wrong."""
    utc, near = np.empty(len(wall)), []
    for first in range(0, len(wall), _CHUNK):
        part = wall[first : first + _CHUNK]
        before = _offsets(part - DAY, zone)
        utc[first : first + _CHUNK] = part - before
        near.append(np.flatnonzero(before != _offsets(part + DAY, zone)) + first)
    return utc, np.concatenate(near)


def _has_values(table: Table, rows: Array) -> Array:
    """For the skipped hour, ENTSO-E writes an empty row, and a table with a row for each day has 0."""
    if table.metadata.has_day_rows:
        return np.nan_to_num(next(iter(table.columns.values()))[rows]) != 0
    return np.any([~np.isnan(values[rows]) for values in table.columns.values()], axis=0)


def _resolve(wall: Array, zone: tzinfo, newest_first: bool) -> Array:
    """Of two rows in the hour that repeats, the file's order tells which is the later."""
    stamps = localise(wall, zone, second=repeats(wall[::-1])[::-1] if newest_first else repeats(wall))
    return np.where(_shows(stamps, wall, zone), stamps, np.nan)


def _oddities(stamps: Array) -> int:
    steps = np.diff(np.sort(stamps))
    known = steps[~np.isnan(steps)]
    return int((steps != np.median(known)).sum()) if len(known) else len(steps)
