"""Files in the shapes that services export, with invented numbers, also as a spreadsheet saves them."""

import csv
import io
import re
import tracemalloc
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from test_timeseries import Run, x

from cosimgym_env.errors import ParameterError

BERLIN = "Europe/Berlin"


def rows(pattern, start, count=48, freq="h", zone=None):
    """Lines from the fields time, end, local and value. Row i has the value i + 0.5."""
    times = pd.date_range(start, periods=count + 1, freq=freq, tz=zone)
    local = times if zone else times.tz_localize("UTC").tz_convert(BERLIN)
    return "".join(
        pattern.format(time=times[at], end=times[at + 1], local=local[at], value=at + 0.5) + "\n"
        for at in range(count)
    )


OPEN_METEO = "latitude,longitude,elevation,utc_offset_seconds,timezone\n48.1,11.6,520.0,{},{}\n\ntime,x\n"
ENTSOE_RANGE = '"{time:%d.%m.%Y %H:%M} - {end:%d.%m.%Y %H:%M}","{value}","EUR"'
SENSOR = "{name},{{value}},{{time:%Y-%m-%dT%H:%M:%S}}.000Z"
HISTORY = (
    "entity_id,x,last_changed\n"
    + rows(SENSOR.format(name="sensor.hall"), "2024-06-01")
    + rows(SENSOR.format(name="sensor.oven"), "2024-05-31 20:30")
)
PVGIS_YEAR = (
    "Latitude (decimal degrees): 48.100\nLongitude (decimal degrees): 11.600\nmonth,year\n5,2011\n6,2016\n"
)

# The text, the start of a scenario in Berlin, the row in force then, and parameters.
DOWNLOADS = {
    "Open-Meteo in UTC": (
        OPEN_METEO.format(0, "GMT") + rows("{time:%Y-%m-%dT%H:%M},{value}", "2024-06-01"),
        "2024-06-02",
        22,
        {},
    ),
    "Open-Meteo keeps its offset in winter": (
        OPEN_METEO.format(7200, BERLIN) + rows("{time:%Y-%m-%dT%H:%M},{value}", "2024-01-01"),
        "2024-01-02",
        25,
        {},
    ),
    "Renewables.ninja": (
        "time,local_time,x\n" + rows("{time:%Y-%m-%d %H:%M},{local:%Y-%m-%d %H:%M},{value}", "2024-06-01"),
        "2024-06-02",
        22,
        {},
    ),
    "ENTSO-E across the clocks going back": (
        '"MTU (CET/CEST)","x","Currency"\n' + rows(ENTSOE_RANGE, "2023-10-29", zone=BERLIN),
        "2023-10-29 01:00",
        1,
        {},
    ),
    "ENTSO-E with an empty row for the skipped hour": (
        '"MTU (CET/CEST)","x","Currency"\n'
        + rows(ENTSOE_RANGE, "2024-03-31", zone=BERLIN).replace(
            '03:00","1.5","EUR"\n', '02:00","1.5","EUR"\n"31.03.2024 02:00 - 31.03.2024 03:00","",""\n'
        ),
        "2024-03-31",
        0,
        {},
    ),
    "ENTSO-E in UTC, with slashes": (
        '"MTU (UTC)","Area","x"\n'
        + rows('"{time:%d/%m/%Y %H:%M:%S} - {end:%d/%m/%Y %H:%M:%S}","BZN|AT","{value}"', "2024-02-01"),
        "2024-02-02",
        23,
        {},
    ),
    "PVGIS typical year": (
        PVGIS_YEAR
        + "time(UTC),x,G(h)\n"
        + rows("{time:%Y%m%d:%H%M},{value},0.0", "2011-05-31", 24)
        + "".join(f"20160601:{hour:02}00,{hour + 24.5},0.0\n" for hour in range(24))
        + "\nx: 2-m air temperature (degree Celsius)\n",
        "2030-06-01",
        22,
        {},
    ),
    "PVGIS with the midnights that LibreOffice takes for durations": (
        "time,x\n"
        + rows("{time:%Y%m%d:%H%M},{value}", "2018-01-01")
        .replace("20180101:0000", "60549:00:00")
        .replace("20180102:0000", "60550:00:00"),
        "2018-01-01 01:00",
        0,
        {},
    ),
    "NSRDB": (
        "Source,Latitude,Longitude,Time Zone,Elevation\nNSRDB,35.1,-106.6,-7,1500\n"
        "Year,Month,Day,Hour,Minute,x\n"
        + rows("{time.year},{time.month},{time.day},{time.hour},0,{value}", "2022-02-01"),
        "2022-02-02",
        16,
        {},
    ),
    "Home Assistant": (HISTORY, "2024-06-02", 22, {"where": {"entity_id": "sensor.hall"}}),
    "EnergyPlus": (
        "Date/Time,x\n"
        + "".join(f" 03/{4 + at // 24:02}  {at % 24 + 1:02}:00:00,{at}.5\n" for at in range(48)),
        "2025-03-04 22:00",
        22,
        {},
    ),
    "ranges of hours": (
        "day,slot,x\n" + rows("{time:%Y-%m-%d},{time:%H:%M}-{end:%H:%M},{value}", "2024-06-01"),
        "2024-06-01 06:00",
        6,
        {},
    ),
    "the time of day before the date": (
        "x,time,day\n" + rows("{value},{time:%H:%M},{time:%Y-%m-%d}", "2024-06-01"),
        "2024-06-01 06:00",
        6,
        {},
    ),
    "hours from 1 to 24": (
        "date,hour,x\n" + "".join(f"2024-06-01,{at + 1},{at}.5\n" for at in range(24)),
        "2024-06-01 06:00",
        6,
        {},
    ),
    "dates above the header": (
        "From,2024-06-01\nTo,2024-06-02\nInterval,60 min\nmeter,time,x\n"
        + rows("A7,{time:%Y-%m-%d %H:%M},{value}", "2024-06-01"),
        "2024-06-01 06:00",
        6,
        {},
    ),
}


def typed_cells(text):
    """The rows as a spreadsheet holds them."""

    def convert(cell):
        if re.fullmatch(r"-?\d+(\.\d+)?", cell):
            return float(cell)
        return datetime.fromisoformat(cell) if re.fullmatch(r"\d{4}-\d\d-\d\d(.\d\d:\d\d)?", cell) else cell

    return [[convert(cell) for cell in row] for row in csv.reader(io.StringIO(text))]


def as_workbook(text, **other_sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, each in {"Data": text, **other_sheets}.items():
        page = book.create_sheet(title)
        for row in typed_cells(each):
            page.append(row)
    book.save(content)
    return content.getvalue()


def as_german_csv(text):
    def show(cell):
        if isinstance(cell, datetime):
            return f"{cell:%d.%m.%Y %H:%M}".removesuffix(" 00:00")
        return f"{cell:g}".replace(".", ",") if isinstance(cell, float) else cell

    cells = typed_cells(text)
    width = max(map(len, cells))
    lines = (";".join([*map(show, row), *[""] * (width - len(row))]) + "\r\n" for row in cells)
    return "".join(lines).encode("utf-8-sig")


@pytest.mark.parametrize("saved", [str.encode, as_workbook, as_german_csv])
@pytest.mark.parametrize("download", DOWNLOADS)
def test_a_download_gives_its_values_at_their_times(save, download, saved):
    text, start, row, parameters = DOWNLOADS[download]
    values = Run(save(saved(text)), start, hours=5, zone=BERLIN, **parameters).values()
    assert values[:4] == [row + 0.5, row + 1.5, row + 2.5, row + 3.5]


def test_a_timezone_that_contradicts_the_file_is_refused(save):
    path = save(DOWNLOADS["Open-Meteo in UTC"][0])
    assert Run(path, "2024-06-02", zone=BERLIN, timezone="UTC").values()[0] == 22.5
    with pytest.raises(ParameterError, match="states that its times are in UTC"):
        Run(path, "2024-06-02", zone=BERLIN, timezone=BERLIN)


@pytest.mark.parametrize(("dt", "expected"), [(3600, [718.5, 719.5, 25]), (900, [719.5, 10, 20, 30, 40])])
def test_hours_may_be_followed_by_quarter_hours(save, dt, expected):
    quarters = pd.date_range("2025-10-01", periods=96, freq="15min")
    later = "".join(f"{time},{10 + time.minute / 1.5}\n" for time in quarters)
    path = save("time,x\n" + rows("{time},{value}", "2025-09-01", 720) + later)
    assert Run(path, "2025-09-30 22:00", dt=dt).values()[-len(expected) :] == expected


def test_a_log_of_changes_is_held_across_its_unavailable_states(save):
    states = {"00:00:00.000": 4, "00:30:00.000": 8, "00:40:10.500": "unavailable", "01:45:00.000": 0}
    lines = (f"sensor.oven,{state},2024-01-01T{time}Z\n" for time, state in states.items())
    path = save("entity_id,x,last_changed\n" + "".join(lines))
    assert Run(path, zone="UTC", fill="hold").values() == [6, 6, 0]


@pytest.mark.parametrize("words", [("night", "day"), ("on", "standby")])
def test_a_column_of_words_leaves_one_series_whole(save, words):
    times = pd.date_range("2024-01-01", periods=40, freq="12h")
    path = save(pd.DataFrame({"x": [0.1, 0.3] * 20, "mode": words * 20}, times).to_csv())
    assert Run(path, hours=36, dt=12 * 3600).values() == [0.1, 0.3, 0.1]


def test_two_campaigns_a_year_apart_are_no_typical_year(save):
    path = save("time,x\n" + rows("{time},{value}", "2023-05-01") + rows("{time},7", "2024-05-03"))
    with pytest.raises(ParameterError, match="none from 2023-05-03 00:00"):
        Run(path, "2023-05-02 23:00")


def test_a_wind_direction_is_averaged_around_the_compass(save):
    times = pd.date_range("2024-01-01", periods=4, freq="30min")
    path = save(pd.DataFrame({"wind_direction": [350, 20, 90, 110]}, times).to_csv())
    assert Run(path, hours=2).values("wind_direction") == pytest.approx([5, 100])


def test_a_workbook_keeps_three_decimals(save):
    content = as_workbook("time,x\n2024-01-01 00:00,1.234\n2024-01-01 01:00,2.125\n")
    assert Run(save(content), hours=2).values() == [1.234, 2.125]


def test_a_workbook_that_holds_each_line_in_one_cell(save):
    lines = "time;x\n" + rows("{time};{value}", "2024-01-01")
    assert Run(save(as_workbook(lines))).values() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04 cut", "not a valid Excel workbook"), (b"\xd0\xcf\x11\xe0", "Save it as .xlsx")],
)
def test_a_workbook_that_cannot_be_read_is_not_blamed_on_its_encoding(save, content, message):
    with pytest.raises(ParameterError, match=message):
        Run(save(content))


def test_a_long_file_reads_the_same_in_all_its_parts(save):
    """Runs of plain numbers take a faster way than runs with quotes, gaps or blank lines."""
    values = np.random.default_rng(0).normal(0, 1000, 12_000)
    times = pd.date_range("2024-01-01", periods=len(values), freq="min")
    lines = [f"{time},{value},ok" for time, value in zip(times, values, strict=True)]
    lines[3199] = lines[3199].replace("ok", '"two\nlines"')
    lines[7000] += "\n"
    text = "\n".join(["time,x,remark", *lines])
    assert Run(save(text), hours=200, dt=60, columns=x()).values() == values.tolist()
    with pytest.raises(ParameterError, match="line 11004: column 'x' has no value"):
        Run(save(text.replace(str(values[11_000]), "nan")), hours=200, columns=x())


@pytest.mark.slow
def test_a_long_file_takes_little_more_memory_than_its_numbers(save):
    """The difference between two lengths leaves out what any file needs."""
    sizes, peaks = [], []
    for count in (60_000, 160_000):
        times = np.datetime64("2024-01-01T00:00:00") + np.arange(count)
        path = save("time,x\n" + ",1.5\n".join(times.astype(str)) + ",2\n")
        tracemalloc.start()
        run = Run(path, hours=count // 3600, columns=x(resample="hold"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(path.stat().st_size)
        assert set(run.values()) == {1.5}
    assert peaks[1] - peaks[0] < 2 * (sizes[1] - sizes[0])
