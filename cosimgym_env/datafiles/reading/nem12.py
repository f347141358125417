"""NEM12, the interval data of Australian meters: a record 200 for each channel, and a 300 for each day."""

import re
from dataclasses import dataclass
from math import gcd
from pathlib import Path

import numpy as np

from cosimgym_env.datafiles.reading.numbers import parse_numbers
from cosimgym_env.datafiles.reading.stamps import to_midnight
from cosimgym_env.datafiles.reading.zone_names import fixed_zone
from cosimgym_env.datafiles.table import Array, Metadata, ReadOptions, Table
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.clock import DAY

#: Matches the start of such a file. Some retailers leave out the first record.
START = re.compile(rb'(?:\W*sep=.\s+)?\W*(?:100\W+NEM1[23]|200[^\n]*\n"?300\W+\d{8})')
_ENERGY = re.compile(r"(?P<prefix>[km]?)(?P<base>w|var|va)h", re.IGNORECASE)
_TO_KILO = {"": 1e-3, "k": 1.0, "m": 1e3}
_UNITS = {"w": "kW", "var": "kvar", "va": "kVA"}
# The market's time has no daylight saving. Western Australia uses the format in its own time.
_ZONES = (fixed_zone(10 * 3600), fixed_zone(8 * 3600))


@dataclass(frozen=True)
class _Day:
    meter: str
    channel: str
    units: str | None
    midnight: float
    line: int
    values: Array


def read_nem12(path: Path, options: ReadOptions) -> Table:
    """Each channel is a column. An energy becomes the mean power, since the intervals' length may change."""
    options.refuse_all_but(["missing_values"], path.name)
    days = _read_days(path, options)
    if not days:
        raise ParameterError(
            "path", f"{path.name} has no records 300 of interval data. Ask for the meter's NEM12 file"
        )
    seconds = gcd(*(int(DAY) // len(day.values) for day in days))
    midnights, width = np.unique([day.midnight for day in days]), int(DAY) // seconds
    has_one_meter = len({day.meter for day in days}) == 1
    columns: dict[str, Array] = {}
    ports, lines = {}, np.zeros(len(midnights), int)
    for day in days:  # a later record of the same day corrects the earlier one
        name, row = (
            day.channel if has_one_meter else f"{day.meter} {day.channel}",
            midnights.searchsorted(day.midnight),
        )
        if name not in columns:
            columns[name], ports[name] = np.full((len(midnights), width), np.nan), Port(day.units)
        columns[name][row], lines[row] = day.values.repeat(width // len(day.values)), day.line
    wall = np.add.outer(midnights, np.arange(width) * seconds).ravel()
    return Table(
        path.name,
        wall,
        None,
        lines.repeat(width),
        {name: values.ravel() for name, values in columns.items()},
        durations=np.broadcast_to(float(seconds), len(wall)),
        metadata=Metadata(zones=_ZONES),
        ports=ports,
    )


def _read_days(path: Path, options: ReadOptions) -> list[_Day]:
    days: list[_Day] = []
    channel: list[str] = []
    text = path.read_text("utf-8-sig", errors="replace").replace('"', "")
    separator = next(iter(re.findall(r"[,;\t]", text[:100])), ",")
    for number, line in enumerate(text.split("\n"), 1):
        fields = [field.strip() for field in line.split(separator)]
        try:
            if fields[0] == "200":
                channel = fields
            elif fields[0] == "300":
                days.append(_read_day(fields, channel, number, options))
            elif fields[0] == "400" and fields[3].startswith("N"):  # the quality "null"
                days[-1].values[int(fields[1]) - 1 : int(fields[2])] = np.nan
        except (ValueError, IndexError, ZeroDivisionError) as error:
            raise ParameterError(
                "path", f"{path.name}, line {number}: this is no valid record of NEM12 ({error}). Correct it"
            ) from error
    return days


def _read_day(fields: list[str], channel: list[str], line: int, options: ReadOptions) -> _Day:
    meter, suffix, units, minutes = channel[1], channel[4], channel[7], int(channel[8])
    cells = [field.replace(",", ".") for field in fields[2:]]
    quality = next((at for at, cell in enumerate(cells) if cell[:1].isalpha()), len(cells))
    if quality * minutes != 1440:
        raise ValueError(f"it has {quality} values, but a day has {1440 // minutes} of {minutes} minutes")
    values, unreadable = parse_numbers(cells[:quality], ".", options.missing_values)
    midnight = to_midnight(*(np.array([int(fields[1][a:b])]) for a, b in ((0, 4), (4, 6), (6, 8)))).item()
    if unreadable.any() or np.isnan(midnight):
        raise ValueError("it needs a date and numbers")
    if "".join(cells[quality : quality + 1]).startswith("N"):
        values[:] = np.nan
    if not (energy := _ENERGY.fullmatch(units)):
        return _Day(meter, suffix, None, midnight, line, values)
    power = values * (_TO_KILO[energy["prefix"].lower()] * 60 / minutes)
    return _Day(meter, suffix, _UNITS[energy["base"].lower()], midnight, line, power)
