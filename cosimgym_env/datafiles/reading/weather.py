"""EPW, TMY3 and Modelica's weather files, with the same column names and units for all."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cosimgym_env.datafiles.reading.cells import to_table
from cosimgym_env.datafiles.reading.numbers import parse_numbers, to_number
from cosimgym_env.datafiles.reading.sheet import Cells, Sheet
from cosimgym_env.datafiles.reading.stamps import to_midnight
from cosimgym_env.datafiles.table import Array, Metadata, ReadOptions, Site, Table
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.clock import DAY

# Our name: the port, the name in TMY3, the field in EPW, and the code from which EPW means "missing".
_COLUMNS = {
    "T_ext": (Port("degC", -70, 70), "Dry-bulb (C)", 6, 99.9),
    "ghi": (Port("W/m^2", 0, 2000), "GHI (W/m^2)", 13, 9999),
    "dni": (Port("W/m^2", 0, 2000), "DNI (W/m^2)", 14, 9999),
    "dhi": (Port("W/m^2", 0, 2000), "DHI (W/m^2)", 15, 9999),
    "wind_speed": (Port("m/s", 0, 100), "Wspd (m/s)", 21, 999),
    "wind_direction": (Port("deg", 0, 360), "Wdir (degrees)", 20, 999),
    "T_dew": (Port("degC", -70, 70), "Dew-point (C)", 7, 99.9),
    "relative_humidity": (Port("%", 0, 110), "RHum (%)", 8, 999),
    "pressure": (Port("Pa", 31000, 120000), "Pressure (mbar)", 9, 999999),
}
_PORTS = {name: column[0] for name, column in _COLUMNS.items()}
_INSTANTS = frozenset(_COLUMNS) - {"ghi", "dni", "dhi"}
_TMY3_MISSING = -9900
_EPW_FIELDS, _EPW_FIELDS_READ = 35, 22
#: Matches the start of a table for Modelica.
MODELICA_START = re.compile(rb"\W*#1\b.*?\b(?:double|float) +\w+ *\(", re.DOTALL)
# Modelica's files have the time in seconds in place of the first six fields of EPW.
_MOS_SHIFT = 5


def is_tmy3(header: list[str]) -> bool:
    return header[:2] == ["Date (MM/DD/YYYY)", "Time (HH:MM)"] and "".join(header[2:3]).startswith("ETR")


def read_tmy3(sheet: Sheet, options: ReadOptions) -> Table:
    options.refuse_all_but(["missing_values", "sheet"], sheet.name)
    theirs = {name: column[1] for name, column in _COLUMNS.items()}
    if absent := [header for header in theirs.values() if header not in sheet.header]:
        raise _invalid(sheet.name, "TMY3", f"it has no column '{absent[0]}'")
    station = next((row for row in reversed(sheet.above) if len(row) >= 7 and row[6]), [])
    hours_ahead, latitude, longitude, altitude = _location(station[3:7], sheet.name, "TMY3")
    missing_values = (*options.missing_values, _TMY3_MISSING)
    table = to_table(sheet, replace(options, missing_values=missing_values), only=theirs.values())
    columns = {name: table.columns[header] for name, header in theirs.items()}
    pascal = columns["pressure"] * 100
    # An error shows the pressure in Pa, so that is how missing_values may name it.
    columns["pressure"] = parse_numbers(pascal, ".", options.missing_values)[0]
    return replace(
        table,
        offsets=np.full(len(table.wall), hours_ahead * 3600),
        columns=columns,
        faults={name: table.faults[header] for name, header in theirs.items() if header in table.faults},
        metadata=Metadata(site=Site(latitude, longitude, altitude), timestamps="end", is_typical_year=True),
        ports=_PORTS,
        instants=_INSTANTS,
    )


def read_epw(path: Path, options: ReadOptions) -> Table:
    name = path.name
    options.refuse_all_but(["missing_values"], name)
    # Only place names and comments are ever outside ASCII, and they are not used.
    text = path.read_text("utf-8-sig", errors="replace").replace('"', "")
    start = re.search(r"^LOCATION *([,;\t])", text, re.MULTILINE | re.IGNORECASE)
    if not start:
        raise _invalid(name, "EPW", "no line starts with LOCATION. If it is UTF-16, save it as UTF-8")
    separator = start[1]
    if separator != ",":
        text = text.replace(",", ".")
    header, lines, rows = _split_epw(text, separator, name)
    latitude, longitude, hours_ahead, altitude = _location(header["LOCATION"][6:10], name, "EPW")
    fields = list(zip(*rows, strict=False))
    columns, faults = _read_columns(fields, lines, name, options)
    per_hour = to_number("".join(header.get("DATA PERIODS", [])[2:3])) or 1
    wall, interval = _epw_times(fields[:5], int(per_hour), lines, name)
    metadata = Metadata(site=Site(latitude, longitude, altitude), timestamps="end", is_typical_year=True)
    if offset := re.search(r"Irradiance Time Offset \(h\): *(-?\d+\.?\d*)", text[:20_000]):
        # PVGIS numbers the hours of UTC, whatever zone it states. Its hour 1 is the instant 00:00.
        sun_offset = float(offset[1]) * 3600
        if _is_utc(wall + sun_offset, columns["ghi"], longitude, hours_ahead):
            wall = wall + hours_ahead * 3600
        wall = wall - interval
        metadata = replace(metadata, timestamps="begin", sun_offset=sun_offset + interval)
    offsets = np.full(len(wall), hours_ahead * 3600)
    return Table(
        name, wall, offsets, lines, columns, faults, metadata=metadata, ports=_PORTS, instants=_INSTANTS
    )


def read_mos(path: Path, options: ReadOptions) -> Table:
    """The weather of the Buildings and IBPSA libraries, which is an EPW file in another form."""
    name = path.name
    options.refuse_all_but(["missing_values"], name)
    text = path.read_text("utf-8-sig", errors="replace")
    numbered = enumerate(text.split("\n"), 1)
    rows = {
        number: re.split(r"[\s,;]+", line.strip()) for number, line in numbered if re.match(r"\s*-?\d", line)
    }
    location = re.search(r"^#LOCATION,.*", text, re.MULTILINE)
    if not location or len(rows) < 2 or min(map(len, rows.values())) < _EPW_FIELDS_READ - _MOS_SHIFT:
        raise ParameterError(
            "path",
            f"{name} is a table for Modelica, but no weather file with a line #LOCATION and 30 columns. "
            "Save it as CSV with a header, and give time_format: seconds and the start from which they count",
        )
    latitude, longitude, hours_ahead, altitude = _location(
        location[0].split(",")[-4:], name, "Modelica weather"
    )
    lines = np.array(list(rows))
    fields: list[Cells] = list(zip(*rows.values(), strict=False))
    seconds = parse_numbers(fields[0], ".", ())[0]
    if not (np.diff(seconds) > 0).all() or np.ptp(seconds) > 366 * DAY:
        raise _invalid(name, "Modelica weather", "its seconds must rise, through one year at most")
    # The library adds whole turns to the direction, so that it can be interpolated.
    direction = _COLUMNS["wind_direction"][2] - _MOS_SHIFT
    fields[direction] = parse_numbers(fields[direction], ".", ())[0] % 360
    columns, faults = _read_columns([()] * _MOS_SHIFT + fields, lines, name, options)
    wall = seconds + to_midnight(*np.array([[2000 if seconds[-1] > 365 * DAY else 2001], [1], [1]]))
    metadata = Metadata(site=Site(latitude, longitude, altitude), timestamps="end", is_typical_year=True)
    offsets = np.full(len(wall), hours_ahead * 3600)
    return Table(
        name, wall, offsets, lines, columns, faults, metadata=metadata, ports=_PORTS, instants=_INSTANTS
    )


def _read_columns(
    fields: Sequence[Cells], lines: Array, name: str, options: ReadOptions
) -> tuple[dict[str, Array], dict[str, str]]:
    """The columns from the fields of EPW, and the faults of those that have one."""
    columns, faults = {}, {}
    for column, (_, _, field, missing) in _COLUMNS.items():
        values, unreadable = parse_numbers(fields[field], ".", options.missing_values)
        columns[column] = np.where(values < missing, values, np.nan)
        if unreadable.any():
            row = int(unreadable.argmax())
            faults[column] = (
                f"{name}, line {lines[row]}: '{fields[field][row]}' in column '{column}' is not a number. "
                "Correct it, or list it under missing_values and give a fill"
            )
    return columns, faults


def _invalid(name: str, kind: str, reason: str) -> ParameterError:
    return ParameterError("path", f"{name} is not a valid {kind} file: {reason}")


def _location(cells: list[str], name: str, kind: str) -> list[float]:
    numbers = [number for number in map(to_number, cells) if number is not None and np.isfinite(number)]
    if len(numbers) != 4:
        raise _invalid(name, kind, "its first line must give latitude, longitude, time zone and elevation")
    return numbers


def _split_epw(text: str, separator: str, name: str) -> tuple[dict[str, list[str]], Array, list[list[str]]]:
    """The header's lines by their keyword, and the line numbers and fields of the rows."""
    header: dict[str, list[str]] = {}
    lines: list[int] = []
    rows: list[list[str]] = []
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.rstrip(f"{separator} \x1a").split(separator)
        keyword = fields[0].strip().upper()
        if keyword[:1].isalpha() or not (rows or keyword.isdigit()):
            header.setdefault(keyword, fields)
        elif len(fields) > 1 or keyword:
            count = len(fields) if len(fields) >= _EPW_FIELDS_READ else line.count(separator) + 1
            if count < _EPW_FIELDS_READ or len(fields) > _EPW_FIELDS:
                raise ParameterError(
                    "path", f"{name}, line {number}: a row of an EPW file has 35 fields, but this has {count}"
                )
            lines.append(number)
            rows.append(fields + [""] * (_EPW_FIELDS_READ - len(fields)))
    if len(rows) < 2:
        raise _invalid(name, "EPW", "it has no rows of weather")
    return header, np.array(lines), rows


def _epw_times(fields: list[tuple[str, ...]], per_hour: int, lines: Array, name: str) -> tuple[Array, float]:
    """The time at which each row ends, and the seconds that a row lasts."""
    year, month, day, hour, minute = (np.nan_to_num(parse_numbers(cells, ".", ())[0]) for cells in fields)
    # The months of a typical year come from different years, so all are moved into one.
    one_year = np.full(len(lines), 2000 if ((month == 2) & (day == 29)).any() else 2001)
    hours = to_midnight(one_year, month, day) + (hour - 1) * 3600
    if (wrong := np.isnan(hours) | (hour < 1) | (hour > 24)).any():
        row = wrong.argmax()
        raise ParameterError(
            "path",
            f"{name}, line {lines[row]}: there is no month {fields[1][row]}, day {fields[2][row]}, "
            f"hour {fields[3][row]}. Correct it; the hours of an EPW file count from 1 to 24",
        )
    firsts = np.flatnonzero(np.append(True, np.diff(hours) != 0))
    counts = np.diff(np.append(firsts, len(hours)))
    dated = to_midnight(year, month, day) + (hour - 1) * 3600
    if len(np.unique(hours)) < len(firsts) and (np.diff(dated[firsts]) > 0).all():
        hours = dated  # several years
    if per_hour <= 1:  # some files with several rows an hour leave DATA PERIODS at 1
        per_hour = int(np.median(counts))
    interval = 3600 / per_hour
    if per_hour == 1:
        return hours + 3600, interval
    if (counts == per_hour).all():
        return hours + np.round((np.arange(len(hours)) % per_hour + 1) * interval), interval
    if (minute > 0).all() and (minute * 60 % interval == 0).all() and len(np.unique(minute)) == per_hour:
        return hours + minute * 60, interval
    at = (counts != per_hour).argmax()
    raise ParameterError(
        "path",
        f"{name}, line {lines[firsts[at]]}: this hour has {counts[at]} rows, but the file has {per_hour} "
        "records an hour. Add or remove rows, or correct that number in DATA PERIODS",
    )


def _is_utc(times: Array, ghi: Array, longitude: float, hours_ahead: float) -> bool:
    """False if the sunshine shows that someone has moved the rows into the stated zone."""
    centre = np.angle(np.nansum(ghi * np.exp(2j * np.pi * times / 86400))) * 12 / np.pi
    as_utc, as_local = (abs((centre - ahead + longitude / 15) % 24 - 12) for ahead in (0, hours_ahead))
    return bool(as_utc < 0.75 or as_utc <= as_local)
